//! Reads replies whole, within a bound on each and on all of them together.

use std::pin::pin;

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};
use tokio::sync::Semaphore;

/// The most bytes of one reply that are read, once it is decompressed.
pub const LARGEST_BODY: usize = 16 << 20;
const LARGE_BODY: usize = 1 << 20;
const LARGE_BODIES_AT_ONCE: usize = 2;

/// Why a reply was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError<E> {
    /// The reply is larger than [`LARGEST_BODY`].
    #[error("the reply is larger than the limit of {} MiB", LARGEST_BODY >> 20)]
    TooLarge,
    /// The connection failed.
    #[error(transparent)]
    Broken(E),
}

/// Reads one server's replies, and only a few large ones at once. A server that sends one endless reply sends them
/// to every caller.
#[derive(Debug)]
pub struct BodyReader(Semaphore);

impl Default for BodyReader {
    fn default() -> Self {
        Self::new()
    }
}

impl BodyReader {
    /// A new reader. Use one for each server, so that one server's replies never wait for another's.
    pub const fn new() -> Self {
        Self(Semaphore::const_new(LARGE_BODIES_AT_ONCE))
    }

    /// The whole body.
    pub async fn read<B: Body<Data = Bytes>>(&self, body: B) -> Result<Vec<u8>, BodyError<B::Error>> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > LARGEST_BODY {
            return Err(BodyError::TooLarge);
        }
        let mut bytes = Vec::with_capacity(announced.min(LARGE_BODY));
        let mut body = pin!(body);
        let mut permit = None;
        while let Some(frame) = body.frame().await.transpose().map_err(BodyError::Broken)? {
            let Ok(data) = frame.into_data() else { continue };
            let length = bytes.len() + data.len();
            if length > LARGEST_BODY {
                return Err(BodyError::TooLarge);
            }
            if length > LARGE_BODY && permit.is_none() {
                permit = Some(self.0.acquire().await);
                // Growing by doubling would leave copies behind. Pages that are never written cost nothing.
                bytes.reserve_exact(LARGEST_BODY - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, convert::Infallible};

    use futures::{FutureExt, StreamExt, future::join_all, stream};
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    fn mebibyte() -> Result<Frame<Bytes>, Infallible> {
        Ok(Frame::data(vec![0; 1 << 20].into()))
    }

    #[tokio::test]
    async fn a_reply_is_read_up_to_the_limit_and_no_further() {
        let reader = BodyReader::new();
        let of_size = |size| StreamBody::new(stream::repeat_with(mebibyte).take(size));
        assert_eq!(reader.read(of_size(16)).await.unwrap().len(), LARGEST_BODY);
        let error = reader.read(of_size(usize::MAX)).await.unwrap_err();
        assert_eq!(error.to_string(), "the reply is larger than the limit of 16 MiB");
    }

    #[tokio::test]
    async fn only_two_large_replies_are_held_at_once_and_a_small_one_does_not_wait() {
        let reader = BodyReader::new();
        let sent = Cell::new(0);
        let stalling = || {
            let frames = stream::repeat_with(mebibyte).take(10).inspect(|_| sent.set(sent.get() + 1));
            reader.read(StreamBody::new(frames.chain(stream::pending())))
        };
        let mut large = pin!(join_all([(); 5].map(|()| stalling())));
        assert!((&mut large).now_or_never().is_none());
        assert_eq!(sent.get(), 2 * 10 + 3 * 2);
        assert_eq!(reader.read(String::from("small")).now_or_never().unwrap().unwrap(), b"small");
    }
}
