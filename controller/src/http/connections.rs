//! Accepts connections, within limits on their number and on how long they may dawdle.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tapline_consumer::Stop;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// For each listener, so that nothing on the network can keep the owner from the socket.
const MOST_CONNECTIONS: u32 = 128;
const MOST_HEADER_BYTES: usize = 64 * 1024;
/// For the TLS handshake, for the headers, and between two requests.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// For a peer that takes nothing of its answer.
const WRITE_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub enum Listener {
    Socket { listener: UnixListener, owner: u32 },
    Tcp(TcpListener),
}

impl Listener {
    async fn accept(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Socket { listener, owner } => {
                let (stream, _) = listener.accept().await?;
                // The socket's mode says the same, but only from a moment after it is bound.
                if ![*owner, 0].contains(&stream.peer_cred()?.uid()) {
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
                Ok(Box::new(stream))
            }
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_user_timeout(Some(WRITE_TIME))?;
                Ok(Box::new(stream))
            }
        }
    }

    /// Returns after the stop, once the requests under way have their answers.
    pub async fn serve(self, tls: Option<TlsAcceptor>, routes: Router, stop: Stop) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
        let accepting = async {
            loop {
                let place = places.clone().acquire_owned().await;
                let Ok(stream) = self.accept().await else {
                    // Most likely no descriptor is free, and one will be.
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let conversation = converse(stream, tls.clone(), routes.clone(), stop.clone());
                tokio::spawn(async move {
                    conversation.await;
                    drop(place);
                });
            }
        };
        tokio::select! {
            () = accepting => {}
            () = stop.requested() => {}
        }
        drop(self);
        let _ = places.acquire_many(MOST_CONNECTIONS).await;
    }
}

/// What goes wrong here is the peer's affair, and logging it would let any peer fill the log.
async fn converse(
    mut stream: Box<dyn Stream>,
    tls: Option<TlsAcceptor>,
    routes: Router,
    stop: Stop,
) {
    if let Some(tls) = tls {
        let Ok(Ok(secured)) = timeout(HEADER_TIME, tls.accept(stream)).await else {
            return;
        };
        stream = Box::new(secured);
    }
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_header_size(MOST_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    tokio::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = stop.requested() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
