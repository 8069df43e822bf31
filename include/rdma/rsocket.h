/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rsockets: sockets whose data travels over RDMA.
 *
 * Each call takes the arguments, gives the results and sets the errno values of the Linux call
 * whose name it bears after the "r", unless rsocket(7) names a difference. An rsocket's descriptor
 * works with these calls alone, and only in the process that made it. Any number of threads may use
 * one at once.
 *
 * Besides the errors that each call lists, all can give EBADF for a descriptor that is closed or
 * was inherited through fork, ENOTSOCK for one that is no rsocket, EFAULT for a NULL pointer, and
 * ENOMEM. HAWSER_LOG=warn in the environment shows the cause of a failure.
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
 * A client goes on with rconnect(), a server with rbind() and rlisten(). The other end must be an
 * rsocket too.
 *
 * Return: a descriptor, which the caller releases with rclose(); or -1 with errno.
 *
 * Errors:
 * - ENOTSUP: Linux has that kind of socket, but rsockets do not.
 * - ENODEV: The machine has no RDMA device.
 * - EMFILE: Descriptors have run out.
 *
 * See also: socket(2)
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
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EADDRNOTAVAIL: No RDMA device serves the address.
 * - EADDRINUSE: The port is taken.
 * - EINVAL: It is bound already, or @addrlen is too small.
 *
 * See also: rgetsockname(), bind(2)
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
 *
 * Errors:
 * - EADDRINUSE: Another rsocket listens on the port.
 * - EINVAL: It is connected, or connecting.
 * - EOPNOTSUPP: It is no stream.
 *
 * See also: listen(2)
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
 *
 * Errors:
 * - EAGAIN: No connection waits, and the listener does not block or SO_RCVTIMEO has passed.
 * - EINTR: A signal came first.
 * - EINVAL: @socket does not listen.
 * - EMFILE, ENOMEM: Descriptors, or memory that may be locked, have run out.
 *
 * See also: rfcntl(), accept(2)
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
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINPROGRESS: The attempt has begun, and goes on in the background.
 * - EALREADY, EISCONN: An earlier attempt is still going on, or has succeeded.
 * - ECONNREFUSED: No rsocket listens there.
 * - ENETUNREACH: No RDMA device leads there. On RoCE and iWARP, none leads to loopback.
 * - EHOSTUNREACH, ETIMEDOUT: The host did not answer.
 * - EMFILE, ENOMEM: Descriptors, or memory that may be locked, have run out.
 *
 * See also: rpoll(), rgetsockopt(), connect(2)
 */
int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen);

/**
 * rshutdown() - end one or both directions of a connection
 * @socket: a connected rsocket
 * @how: SHUT_RD, SHUT_WR or SHUT_RDWR
 *
 * After SHUT_WR, the peer reads what was sent and then the end of the stream. The other direction
 * stays open, so the peer may go on sending.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - ENOTCONN: It is not connected.
 * - EINVAL: @how is unknown.
 *
 * See also: rclose(), shutdown(2)
 */
int rshutdown(int socket, int how);

/**
 * rclose() - release an rsocket or a repoll set
 * @socket: its descriptor
 *
 * Returns at once unless SO_LINGER says otherwise. Data that was sent is still delivered, even if
 * the process then exits normally. If received data is unread, the peer gets ECONNRESET instead of
 * the end of the stream.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EBADF: @socket is not open.
 *
 * See also: close(2)
 */
int rclose(int socket);

/**
 * rrecv() - receive from an rsocket
 * @socket: the rsocket
 * @buf: where the data goes
 * @len: the room at @buf
 * @flags: any of MSG_DONTWAIT, MSG_OOB, MSG_PEEK, MSG_TRUNC and MSG_WAITALL
 *
 * It waits until there is something to return, unless the rsocket does not block. A stream may give
 * fewer bytes than @len; a datagram is cut to it.
 *
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno.
 *
 * Errors:
 * - EAGAIN: Nothing has come, and the call does not block or SO_RCVTIMEO has passed.
 * - EINTR: A signal came before any data.
 * - ECONNRESET: The stream may have been cut short, as when the peer is killed.
 * - ENOTCONN: The stream is not connected.
 *
 * See also: rsend(), rpoll(), recv(2)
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
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno.
 *
 * Errors:
 * - Those of rrecv().
 *
 * See also: rsendto(), recvfrom(2)
 */
ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr,
		  socklen_t *addrlen);

/**
 * rrecvmsg() - receive from an rsocket into several buffers
 * @socket: the rsocket
 * @msg: the buffers, and room for a datagram's source; no control data is ever returned
 * @flags: as for rrecv()
 *
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno.
 *
 * Errors:
 * - EMSGSIZE: @msg has more than IOV_MAX buffers.
 * - Those of rrecv().
 *
 * See also: recvmsg(2)
 */
ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags);

/**
 * rsend() - send on a connected rsocket
 * @socket: the rsocket
 * @buf: the data, which the caller may reuse as soon as the call returns
 * @len: its size
 * @flags: any of MSG_DONTWAIT, MSG_MORE, MSG_NOSIGNAL and, to a Hawser peer, MSG_OOB
 *
 * A stream accepts only bytes that the peer has room for. A blocking call waits until all are
 * accepted; any other takes what fits.
 *
 * Return: the number of bytes accepted, or -1 with errno.
 *
 * Errors:
 * - EAGAIN: There is no room, and the call does not block or SO_SNDTIMEO has passed.
 * - EINTR: A signal came before any byte was accepted.
 * - EPIPE: The stream cannot send any more. SIGPIPE comes too, unless MSG_NOSIGNAL is given.
 * - ECONNRESET: The connection was broken.
 * - EOPNOTSUPP: MSG_OOB was given, and the peer has no urgent data.
 * - EMSGSIZE: A datagram is too large.
 *
 * See also: rpoll(), send(2)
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
 * Return: the number of bytes accepted, or -1 with errno.
 *
 * Errors:
 * - Those of rsend().
 *
 * See also: sendto(2)
 */
ssize_t rsendto(int socket, const void *buf, size_t len, int flags,
		const struct sockaddr *dest_addr, socklen_t addrlen);

/**
 * rsendmsg() - send on an rsocket from several buffers
 * @socket: the rsocket
 * @msg: the buffers, and optionally a datagram's destination
 * @flags: as for rsend()
 *
 * Return: the number of bytes accepted, or -1 with errno.
 *
 * Errors:
 * - ENOTSUP: @msg has control data.
 * - Those of rsend().
 *
 * See also: sendmsg(2)
 */
ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags);

/**
 * rread() - receive from an rsocket, with no flags
 * @socket: the rsocket
 * @buf: where the data goes
 * @count: the room at @buf
 *
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno.
 *
 * Errors:
 * - Those of rrecv().
 *
 * See also: read(2)
 */
ssize_t rread(int socket, void *buf, size_t count);

/**
 * rreadv() - receive from an rsocket into several buffers, with no flags
 * @socket: the rsocket
 * @iov: the buffers, filled in order
 * @iovcnt: how many there are, at most IOV_MAX
 *
 * Return: the number of bytes, 0 at the end of a stream, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @iovcnt is out of range.
 * - Those of rrecv().
 *
 * See also: readv(2)
 */
ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt);

/**
 * rwrite() - send on a connected rsocket, with no flags
 * @socket: the rsocket
 * @buf: the data
 * @count: its size
 *
 * Return: the number of bytes accepted, or -1 with errno.
 *
 * Errors:
 * - Those of rsend().
 *
 * See also: write(2)
 */
ssize_t rwrite(int socket, const void *buf, size_t count);

/**
 * rwritev() - send on a connected rsocket from several buffers, with no flags
 * @socket: the rsocket
 * @iov: the buffers, sent in order
 * @iovcnt: how many there are, at most IOV_MAX
 *
 * Return: the number of bytes accepted, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @iovcnt is out of range.
 * - Those of rsend().
 *
 * See also: writev(2)
 */
ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt);

/**
 * rpoll() - wait for rsockets and ordinary descriptors together
 * @fds: the descriptors and the events wanted of each
 * @nfds: how many there are
 * @timeout: the longest wait in milliseconds; negative for no limit
 *
 * The kernel's own poll cannot see an rsocket's data. Where there are many descriptors,
 * repoll_wait() costs less than this call.
 *
 * Return: how many entries have events, 0 after the time-out, or -1 with errno.
 *
 * Errors:
 * - EINTR: A signal came first.
 * - EINVAL: @nfds is beyond the limit on descriptors.
 *
 * See also: poll(2)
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
 *
 * Errors:
 * - EBADF: A descriptor in the sets is not open.
 * - EINTR: A signal came first.
 * - EINVAL: @nfds or @timeout is negative.
 *
 * See also: rpoll(), select(2)
 */
int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds,
	    struct timeval *timeout);

/**
 * repoll_create() - create a set of rsockets and ordinary descriptors to wait on
 * @flags: 0 or EPOLL_CLOEXEC
 *
 * A set can itself be watched, by rpoll(), rselect() or another set. Fill it with repoll_ctl(), and
 * wait on it with repoll_wait().
 *
 * Return: a descriptor, which the caller releases with rclose(); or -1 with errno.
 *
 * Errors:
 * - EINVAL: @flags has an unknown bit.
 * - EMFILE: Descriptors have run out.
 *
 * See also: epoll_create1(2)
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
 *
 * Errors:
 * - EEXIST: The descriptor to add is a member already.
 * - ENOENT: The descriptor to change or remove is no member.
 * - EINVAL: @epfd is no set or is @fd itself, or @op is unknown.
 *
 * See also: repoll_wait(), epoll_ctl(2)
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
 *
 * Errors:
 * - EINTR: A signal came first.
 * - EINVAL: @epfd is no set, or @maxevents is not above 0.
 *
 * See also: epoll_wait(2)
 */
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);

/**
 * rgetpeername() - get the address of an rsocket's peer
 * @socket: a connected rsocket
 * @addr: receives the address
 * @addrlen: the room at @addr; receives the address's size
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - ENOTCONN: It is not connected.
 *
 * See also: rgetsockname(), getpeername(2)
 */
int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen);

/**
 * rgetsockname() - get an rsocket's own address
 * @socket: the rsocket
 * @addr: receives the address
 * @addrlen: the room at @addr; receives the address's size
 *
 * After a bind to port 0, this tells the port that was picked.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: The room is negative.
 *
 * See also: getsockname(2)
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
 * rsocket(7) lists the options, and what each does.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - ENOPROTOOPT: rsockets lack the option.
 * - EINVAL: The value or its size is wrong, or a SOL_RDMA option comes once connecting has begun.
 *
 * See also: setsockopt(2)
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
 * For the sizes at SOL_RDMA, a connected rsocket reports what it really got.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - ENOPROTOOPT: rsockets lack the option.
 * - EINVAL: The room is negative, or too small for the route.
 *
 * See also: getsockopt(2)
 */
int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen);

/**
 * rfcntl() - get or set the flags of an rsocket
 * @socket: the rsocket
 * @cmd: F_GETFL, F_SETFL, F_GETFD or F_SETFD
 * @...: the new flags, for the two that set them
 *
 * F_SETFL with O_NONBLOCK makes the rsocket's calls give EAGAIN instead of waiting.
 *
 * Return: the flags for the two that get them, else 0; or -1 with errno.
 *
 * Errors:
 * - EINVAL: @cmd is any other command.
 *
 * See also: fcntl(2)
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
 * Return: the offset, or -1 with errno.
 *
 * Errors:
 * - ENOMEM: The peer's RDMA_IOMAPSIZE leaves no room, or the memory cannot be locked.
 * - EINVAL: @len is 0 or 4 GiB or more, or @prot or @offset is not allowed.
 * - ENOTCONN: @socket is not connected.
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
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: There is no such buffer.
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
 *
 * Errors:
 * - EAGAIN: There is no room, and the call does not block.
 * - EPIPE: The stream cannot send any more.
 */
size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags);

#ifdef __cplusplus
}
#endif

#endif
