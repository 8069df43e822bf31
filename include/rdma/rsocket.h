/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rsockets: sockets whose data travels over RDMA.
 *
 * Each call takes the arguments, gives the results and sets the errno values of the Linux call
 * whose name it bears after the "r"; the comments here say only what that leaves open. An rsocket's
 * descriptor works with these calls alone, and only in the process that made it. Any number of
 * threads may use one at once.
 */
#ifndef RSOCKET_H
#define RSOCKET_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The level of the options below. Set them before connecting or listening. */
#define SOL_RDMA 0x10000

enum {
	RDMA_SQSIZE,    /* int: entries in the send queue. */
	RDMA_RQSIZE,    /* int: messages that the peer may have in flight. */
	RDMA_INLINE,    /* int: the largest send that is copied into its work request. */
	RDMA_IOMAPSIZE, /* int: how many buffers the peer may publish with riomap(). */
	RDMA_ROUTE      /* An array of struct ibv_path_data, used instead of resolving a route. */
};

/**
 * rsocket() - create an rsocket
 * @domain: AF_INET, AF_INET6 or, for streams, AF_IB
 * @type: SOCK_STREAM or SOCK_DGRAM, optionally with SOCK_NONBLOCK and SOCK_CLOEXEC
 * @protocol: 0, or IPPROTO_TCP or IPPROTO_UDP to match @type
 *
 * Return: a descriptor, which the caller releases with rclose(); or -1 with errno ENOTSUP for any
 * other kind of socket that Linux has, or ENODEV if the machine has no RDMA device.
 */
int rsocket(int domain, int type, int protocol);

/**
 * rbind() - give an rsocket its local address
 * @socket: the rsocket
 * @addr: the wildcard, or an address of an RDMA device's interface; port 0 picks a free port
 * @addrlen: the size of @addr
 *
 * Stream ports are apart from the kernel's TCP ports, except on iWARP. Datagram ports are UDP's.
 *
 * Return: 0, or -1 with errno; EADDRNOTAVAIL if no RDMA device serves the address.
 */
int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen);

/**
 * rlisten() - accept connections on an rsocket
 * @socket: a stream rsocket
 * @backlog: how many connections may wait for raccept()
 *
 * Connections are set up in the background, so a peer's rconnect() does not wait for raccept().
 *
 * Return: 0, or -1 with errno.
 */
int rlisten(int socket, int backlog);

/**
 * raccept() - take a connection from a listening rsocket
 * @socket: the listener
 * @addr: receives the peer's address, or NULL
 * @addrlen: the room at @addr; receives the address's size
 *
 * The new rsocket has the listener's options, and blocks whether or not the listener does.
 *
 * Return: a descriptor, which the caller releases with rclose(); or -1 with errno.
 */
int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen);

/**
 * rconnect() - connect an rsocket to another
 * @socket: the rsocket
 * @addr: the peer's address
 * @addrlen: the size of @addr
 *
 * A non-blocking stream gives EINPROGRESS; it turns writable when the attempt ends, and SO_ERROR
 * tells how.
 *
 * Return: 0, or -1 with errno; ECONNREFUSED if no rsocket listens there.
 */
int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen);

/**
 * rshutdown() - end one or both directions of a connection
 * @socket: a connected rsocket
 * @how: SHUT_RD, SHUT_WR or SHUT_RDWR
 *
 * Return: 0, or -1 with errno.
 */
int rshutdown(int socket, int how);

/**
 * rclose() - release an rsocket or a repoll set
 * @socket: its descriptor
 *
 * Returns at once unless SO_LINGER says otherwise. Data that was sent is still delivered, even if
 * the process then exits normally.
 *
 * Return: 0, or -1 with errno.
 */
int rclose(int socket);

/**
 * rrecv() - receive from an rsocket
 * @socket: the rsocket
 * @buf: where the data goes
 * @len: the room at @buf
 * @flags: any of MSG_DONTWAIT, MSG_OOB, MSG_PEEK, MSG_TRUNC and MSG_WAITALL
 *
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno; ECONNRESET if the stream
 * may have been cut short.
 */
ssize_t rrecv(int socket, void *buf, size_t len, int flags);

/**
 * rrecvfrom() - receive from an rsocket, and learn the sender
 * @socket: the rsocket
 * @buf: where the data goes
 * @len: the room at @buf
 * @flags: as for rrecv()
 * @src_addr: receives a datagram's source, or NULL
 * @addrlen: the room at @src_addr; receives the address's size, which is 0 for a stream
 *
 * Return: as rrecv().
 */
ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr,
		  socklen_t *addrlen);

/**
 * rrecvmsg() - receive from an rsocket into several buffers
 * @socket: the rsocket
 * @msg: the buffers, and room for a datagram's source; no control data is ever returned
 * @flags: as for rrecv()
 *
 * Return: as rrecv().
 */
ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags);

/**
 * rsend() - send on a connected rsocket
 * @socket: the rsocket
 * @buf: the data, which the caller may reuse as soon as the call returns
 * @len: its size
 * @flags: any of MSG_DONTWAIT, MSG_MORE, MSG_NOSIGNAL and, to a Hawser peer, MSG_OOB
 *
 * Return: the number of bytes accepted, or -1 with errno. EPIPE comes with SIGPIPE unless
 * MSG_NOSIGNAL is given.
 */
ssize_t rsend(int socket, const void *buf, size_t len, int flags);

/**
 * rsendto() - send on an rsocket, to a given address
 * @socket: the rsocket
 * @buf: the data
 * @len: its size
 * @flags: as for rsend()
 * @dest_addr: a datagram rsocket's address, or NULL for the connected peer; streams ignore it
 * @addrlen: the size of @dest_addr
 *
 * Return: as rsend().
 */
ssize_t rsendto(int socket, const void *buf, size_t len, int flags,
		const struct sockaddr *dest_addr, socklen_t addrlen);

/**
 * rsendmsg() - send on an rsocket from several buffers
 * @socket: the rsocket
 * @msg: the buffers, and optionally a datagram's destination
 * @flags: as for rsend()
 *
 * Return: as rsend(); ENOTSUP if @msg has control data.
 */
ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags);

/**
 * rread() - receive from an rsocket, with no flags
 * @socket: the rsocket
 * @buf: where the data goes
 * @count: the room at @buf
 *
 * Return: as rrecv().
 */
ssize_t rread(int socket, void *buf, size_t count);

/**
 * rreadv() - receive from an rsocket into several buffers, with no flags
 * @socket: the rsocket
 * @iov: the buffers, filled in order
 * @iovcnt: how many there are, at most IOV_MAX
 *
 * Return: as rrecv().
 */
ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt);

/**
 * rwrite() - send on a connected rsocket, with no flags
 * @socket: the rsocket
 * @buf: the data
 * @count: its size
 *
 * Return: as rsend().
 */
ssize_t rwrite(int socket, const void *buf, size_t count);

/**
 * rwritev() - send on a connected rsocket from several buffers, with no flags
 * @socket: the rsocket
 * @iov: the buffers, sent in order
 * @iovcnt: how many there are, at most IOV_MAX
 *
 * Return: as rsend().
 */
ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt);

/**
 * rpoll() - wait for rsockets and ordinary descriptors together
 * @fds: the descriptors and the events wanted of each
 * @nfds: how many there are
 * @timeout: the longest wait in milliseconds; negative for no limit
 *
 * Return: how many entries have events, 0 after the time-out, or -1 with errno.
 */
int rpoll(struct pollfd *fds, nfds_t nfds, int timeout);

/**
 * rselect() - wait for sets of rsockets and ordinary descriptors
 * @nfds: one more than the highest descriptor in the sets
 * @readfds: those to watch for reading, or NULL
 * @writefds: those to watch for writing, or NULL
 * @exceptfds: those to watch for urgent data, or NULL
 * @timeout: the longest wait, or NULL for no limit; receives the time left
 *
 * Return: how many bits are left set, 0 after the time-out, or -1 with errno.
 */
int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds,
	    struct timeval *timeout);

/**
 * repoll_create() - create a set of rsockets and ordinary descriptors to wait on
 * @flags: 0 or EPOLL_CLOEXEC
 *
 * A set can itself be watched, by rpoll(), rselect() or another set.
 *
 * Return: a descriptor, which the caller releases with rclose(); or -1 with errno.
 */
int repoll_create(int flags);

/**
 * repoll_ctl() - add, change or remove a member of a set
 * @epfd: the set
 * @op: EPOLL_CTL_ADD, EPOLL_CTL_MOD or EPOLL_CTL_DEL
 * @fd: the member, which leaves the set by itself when it is closed
 * @event: the events wanted, with EPOLLET and EPOLLONESHOT if needed, and the data to report
 *
 * Return: 0, or -1 with errno.
 */
int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event);

/**
 * repoll_wait() - wait for events in a set
 * @epfd: the set
 * @events: receives the events
 * @maxevents: the room at @events
 * @timeout: the longest wait in milliseconds; negative for no limit
 *
 * Its cost follows the members that are active, not the size of the set.
 *
 * Return: the number of events, 0 after the time-out, or -1 with errno.
 */
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);

/**
 * rgetpeername() - get the address of an rsocket's peer
 * @socket: a connected rsocket
 * @addr: receives the address
 * @addrlen: the room at @addr; receives the address's size
 *
 * Return: 0, or -1 with errno.
 */
int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen);

/**
 * rgetsockname() - get an rsocket's own address
 * @socket: the rsocket
 * @addr: receives the address
 * @addrlen: the room at @addr; receives the address's size
 *
 * Return: 0, or -1 with errno.
 */
int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen);

/**
 * rsetsockopt() - set an option of an rsocket
 * @socket: the rsocket
 * @level: SOL_SOCKET, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP or SOL_RDMA
 * @optname: the option
 * @optval: its new value
 * @optlen: the size of @optval
 *
 * Return: 0, or -1 with errno; ENOPROTOOPT for an option that rsockets lack, and EINVAL for a
 * SOL_RDMA option once connecting has begun.
 */
int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen);

/**
 * rgetsockopt() - get an option of an rsocket
 * @socket: the rsocket
 * @level: as for rsetsockopt()
 * @optname: the option
 * @optval: receives its value
 * @optlen: the room at @optval; receives the value's size
 *
 * Return: 0, or -1 with errno.
 */
int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen);

/**
 * rfcntl() - get or set the flags of an rsocket
 * @socket: the rsocket
 * @cmd: F_GETFL, F_SETFL, F_GETFD or F_SETFD
 * @...: the new flags, for the two that set them
 *
 * Return: the flags or 0, or -1 with errno; EINVAL for any other command.
 */
int rfcntl(int socket, int cmd, ...);

/**
 * riomap() - register a buffer for direct writes
 * @socket: a connected stream rsocket
 * @buf: the buffer, which must stay valid until riounmap() or rclose()
 * @len: its size
 * @prot: PROT_WRITE to let the peer write into it; PROT_NONE to use it only as a source
 * @flags: 0
 * @offset: the offset at which the peer's riowrite() finds it; -1 for the buffer's address
 *
 * The peer knows of the buffer by the time that it receives anything sent after this call.
 *
 * Return: the offset, or -1 with errno; ENOMEM if the peer's RDMA_IOMAPSIZE leaves no room.
 */
off_t riomap(int socket, void *buf, size_t len, int prot, int flags, off_t offset);

/**
 * riounmap() - withdraw a buffer that riomap() registered
 * @socket: the rsocket
 * @buf: the buffer
 * @len: its size, as given to riomap()
 *
 * The peer is not told: if it writes to the buffer again, the connection breaks.
 *
 * Return: 0, or -1 with errno EINVAL if there is no such buffer.
 */
int riounmap(int socket, void *buf, size_t len);

/**
 * riowrite() - write straight into a buffer that the peer has mapped
 * @socket: a connected stream rsocket
 * @buf: the data, which the caller may reuse as soon as the call returns
 * @count: its size
 * @offset: where it goes, among the offsets of the peer's riomap() calls
 * @flags: as for rsend()
 *
 * The peer gets no notice, but the data is in place before anything sent later arrives.
 *
 * Return: the number of bytes written, which stops short at an offset that is not mapped; or
 * (size_t)-1 with errno.
 */
size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags);

#ifdef __cplusplus
}
#endif

#endif
