//! The controller's API, on its Unix socket and on TCP, with the web page and the metrics.

mod connections;
pub mod files;
mod guard;
mod page;
pub mod routes;

use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use tapline_consumer::Stop;
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

use crate::config::http::{Listen, Settings};
use crate::controller::Controller;
use crate::failure::{Failure, Result};
use crate::protocol::Origin;
use connections::Listener;
use files::{SocketPath, Token};
use guard::{Guard, Tokens};
use routes::routes;

const LAST_ANSWERS_TIME: Duration = Duration::from_secs(2);

pub struct Serving {
    /// Of the web page.
    pub url: Option<String>,
    listeners: JoinSet<()>,
}

impl Serving {
    /// After the stop, gives the requests under way a moment for their answers.
    pub async fn end(self) {
        let _ = tokio::time::timeout(LAST_ANSWERS_TIME, self.listeners.join_all()).await;
    }
}

/// Listens at once, and serves until the stop. The caller must have locked `state`, since a socket
/// that is there is taken for a dead controller's.
pub fn serve(
    controller: Controller,
    state: &Path,
    settings: &Settings,
    stop: &Stop,
) -> Result<Serving> {
    let tls = settings.tls()?;
    let local = Guard {
        tokens: Arc::new(Tokens {
            full: Token::keep(&state.join(files::TOKEN))?,
            read: Token::keep(&state.join(files::READ_TOKEN))?,
        }),
        reads_need_token: false,
    };
    let mut listeners = JoinSet::new();
    let mut url = None;
    let url_file = state.join(files::URL);
    if let Some((listener, address)) = bind_tcp(settings.listen(), &url_file)? {
        let scheme = if tls.is_some() { "https" } else { "http" };
        files::write_private(&url_file, url.insert(format!("{scheme}://{address}/")))?;
        let guard = Guard {
            tokens: local.tokens.clone(),
            reads_need_token: settings.reads_need_token(),
        };
        let routes = routes(controller.clone(), Origin::Network, guard);
        listeners.spawn(Listener::Tcp(listener).serve(tls, routes, stop.clone()));
    } else {
        let _ = fs::remove_file(url_file);
    }
    let socket = bind_socket(state).map_err(|error| {
        Failure::io(&format!("make a socket in {}", state.display()), &error)
            .with_next_step("set `state` in [controller] to a folder on a local file system")
    })?;
    let routes = routes(controller, Origin::Socket, local);
    listeners.spawn(socket.serve(None, routes, stop.clone()));
    Ok(Serving { url, listeners })
}

fn bind_socket(state: &Path) -> io::Result<Listener> {
    let socket = SocketPath::of(state)?;
    let path = socket.get();
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    let owner = fs::metadata(&path)?.uid();
    Ok(Listener::Socket { listener, owner })
}

fn bind_tcp(listen: Listen, url_file: &Path) -> Result<Option<(TcpListener, SocketAddr)>> {
    let bind = |address: SocketAddr| {
        let bound = std::net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            Ok(Some((TcpListener::from_std(listener)?, address)))
        });
        bound.map_err(|error| {
            Failure::io(&format!("listen on {address}"), &error).with_next_step(
                "set `listen` in [http] to a free port at an address of this machine",
            )
        })
    };
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    match listen {
        Listen::Off => Ok(None),
        Listen::At(address) => bind(address),
        // The same port as last time keeps bookmarks good.
        Listen::AnyPort => {
            let last_url = fs::read_to_string(url_file).unwrap_or_default();
            let last_port = Url::parse(&last_url).ok().and_then(|url| url.port());
            bind(loopback(last_port.unwrap_or(0))).or_else(|_| bind(loopback(0)))
        }
    }
}
