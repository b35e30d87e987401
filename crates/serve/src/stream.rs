//! Two layers around TLS that save system calls: [`ReadAhead`] under it, and [`Batched`] between it and HTTP/2.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const READ_BYTES: usize = 32 << 10;
const BATCH_BYTES: usize = 64 << 10;

/// This reads from a socket in large pieces. On its own, rustls reads 4 KiB at a time, which is three calls for a
/// review of a pod. An idle stream holds no buffer.
pub struct ReadAhead {
    socket: TcpStream,
    ahead: BytesMut,
}

impl ReadAhead {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self { socket, ahead: BytesMut::new() }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            ready!(self.socket.poll_read_ready(context))?;
            let mut buffer = BytesMut::with_capacity(READ_BYTES);
            ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), context, &mut buffer))?;
            self.ahead = buffer;
        }
        let length = self.ahead.len().min(into.remaining());
        into.put_slice(&self.ahead[..length]);
        self.ahead.advance(length);
        if self.ahead.is_empty() {
            self.ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

/// This gathers small writes into one. h2 flushes after each frame of data, so that every call takes two writes. Here a
/// flush only wakes the task, and what has gathered is sent when that next reads, or flushes with nothing new. One task
/// must drive both directions.
pub struct Batched<T> {
    inner: T,
    batch: BytesMut,
    /// Something was written since the last flush.
    has_grown: bool,
    /// `inner` may hold bytes that it has not sent.
    is_unsent: bool,
}

impl<T: AsyncWrite + Unpin> Batched<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, batch: BytesMut::new(), has_grown: false, is_unsent: false }
    }

    fn send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.batch.is_empty() {
            self.is_unsent = true;
            if ready!(tokio_util::io::poll_write_buf(Pin::new(&mut self.inner), context, &mut self.batch))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        if self.is_unsent {
            ready!(Pin::new(&mut self.inner).poll_flush(context))?;
            self.is_unsent = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batched<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // What the peer has sent is still read if it takes no more. An error comes again at the next flush.
        let _ = self.send(context);
        Pin::new(&mut self.inner).poll_read(context, into)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batched<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.batch.len() == BATCH_BYTES {
            ready!(self.send(context))?;
        }
        let before = self.batch.len();
        for part in parts {
            let room = BATCH_BYTES - self.batch.len();
            self.batch.extend_from_slice(&part[..part.len().min(room)]);
        }
        self.has_grown = true;
        Poll::Ready(Ok(self.batch.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_grown) {
            context.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        self.send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.send(context))?;
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn all_bytes_arrive_in_order_whether_a_read_or_a_shutdown_follows_them() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (near, far) = tokio::join!(TcpStream::connect(listener.local_addr().unwrap()), listener.accept());
        let [mut near, mut far] = [near.unwrap(), far.unwrap().0].map(|socket| Batched::new(ReadAhead::new(socket)));
        let messages =
            [1, 5_000, BATCH_BYTES, 8 << 20].map(|length| Vec::from_iter((0..length).map(|i| (i % 251) as u8)));
        let ask = async {
            for message in &messages {
                near.write_all(message).await.unwrap();
                near.flush().await.unwrap();
                assert_eq!(near.read_u8().await.unwrap(), 7);
            }
            assert!(near.read_u8().await.is_err());
        };
        let answer = async {
            for message in &messages {
                let mut received = vec![0; message.len()];
                far.read_exact(&mut received).await.unwrap();
                assert!(received == *message);
                far.write_u8(7).await.unwrap();
            }
            far.shutdown().await.unwrap();
        };
        tokio::join!(ask, answer);
    }
}
