//! Connections to NATS. Once one is lost, all that rests on it fails and is begun again.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, jetstream};
use tokio::runtime::{Builder, Runtime};

use super::{NatsUrl, lock, of_broker};
use crate::{Error, ErrorKind, Result, Stop};

/// A connection counts as lost after three of these without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Does the input and output of all connections, for threads that block.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("tapline-nats");
    builder
        .enable_all()
        .build()
        .expect("a thread can be started")
});

/// The servers that each URL's cluster has told of, which take over when the URL's own are down.
static DISCOVERED: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());

/// The first failure of some work. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Fuse {
    cause: Arc<OnceLock<Error>>,
    blown: Stop,
}

impl Fuse {
    /// Gives the first cause, which may be another.
    pub fn blow(&self, cause: Error) -> Error {
        let cause = self.cause.get_or_init(|| cause).clone();
        self.blown.request();
        cause
    }

    pub fn check(&self) -> Result<()> {
        self.cause.get().cloned().map_or(Ok(()), Err)
    }

    /// Gives up on `work` once it has blown.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.blown.requested() => Err(self.cause.get().expect("it has blown").clone()),
            done = work => done,
        }
    }
}

/// It must be called on [`RUNTIME`].
pub(super) async fn connect(url: &NatsUrl, fuse: &Fuse) -> Result<Client> {
    let (name, fuse) = (url.to_string(), fuse.clone());
    let known = lock(&DISCOVERED).get(&name).cloned().unwrap_or_default();
    let servers: Vec<&String> = url.servers.iter().chain(&known).collect();
    let its_name = name.clone();
    let options = login(url).await?.name("tapline");
    let options = (options.custom_inbox_prefix(url.subject("inbox")))
        .retain_servers_order()
        .ping_interval(PING_INTERVAL)
        .event_callback(move |event| {
            drop(trouble(&its_name, event).map(|cause| fuse.blow(cause)));
            async {}
        });
    let connected = options.connect(servers).await;
    let client = connected.map_err(|error| refusal(url, &error))?;
    lock(&DISCOVERED).insert(name, client.server_info().connect_urls);
    Ok(client)
}

/// It must be called on [`RUNTIME`].
pub(super) fn jetstream(url: &NatsUrl, client: Client) -> jetstream::Context {
    match url.option("js-domain") {
        Some(domain) => jetstream::with_domain(client, domain),
        None => jetstream::new(client),
    }
}

async fn login(url: &NatsUrl) -> Result<ConnectOptions> {
    let unreadable = |option: &str, path: &str, cause: std::io::Error| {
        let message = format!("cannot use {path}, the {option} file of {url}: {cause}");
        Error::new(ErrorKind::Invalid, message)
    };
    let mut options = ConnectOptions::new().require_tls(url.requires_tls);
    match (url.option("user"), url.option("password")) {
        (Some(user), Some(password)) => options = options.user_and_password(user, password),
        (Some(token), None) => options = options.token(token),
        _ => {}
    }
    if let Some(token) = url.option("token") {
        options = options.token(token);
    }
    if let Some(path) = url.option("creds") {
        let with_file = options.credentials_file(&path).await;
        options = with_file.map_err(|cause| unreadable("creds", &path, cause))?;
    }
    if let Some(path) = url.option("nkey") {
        let text = std::fs::read_to_string(&path).map_err(|it| unreadable("nkey", &path, it))?;
        // `nk` writes the seed alone, and `nsc` between lines of dashes.
        let seed = text.split_whitespace().find(|word| word.starts_with("SU"));
        let no_seed = || {
            unreadable(
                "nkey",
                &path,
                std::io::Error::other("it has no user's seed"),
            )
        };
        options = options.nkey(seed.ok_or_else(no_seed)?.to_owned());
    }
    if let Some(path) = url.option("tlsca") {
        options = options.add_root_certificates(path.into()).require_tls(true);
    }
    match (url.option("tlscert"), url.option("tlskey")) {
        (Some(certificate), Some(key)) => {
            Ok((options.add_client_certificate(certificate.into(), key.into())).require_tls(true))
        }
        (None, None) => Ok(options),
        _ => {
            let message = format!("{url} has only one of tlscert and tlskey");
            Err(Error::new(ErrorKind::Invalid, message).with_next_step("give both"))
        }
    }
}

fn refusal(url: &NatsUrl, error: &ConnectError) -> Error {
    use ConnectErrorKind::{
        Authentication, AuthorizationViolation, Configuration, ServerParse, Tls,
    };
    let message = format!("cannot connect to the broker of {url}: {error}");
    // A handshake that rustls refuses comes as invalid data.
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<std::io::Error>());
    let is_of_tls = cause.is_some_and(|it| it.kind() == std::io::ErrorKind::InvalidData);
    let next_step = match if is_of_tls { Tls } else { error.kind() } {
        Authentication | AuthorizationViolation => {
            "give a user and password, a token, or a creds or nkey file that the server takes"
        }
        Tls => "check that the server offers TLS, and name its authority with ?tlsca=FILE",
        ServerParse | Configuration => "check the URL",
        _ => return of_broker(message),
    };
    Error::new(ErrorKind::Source, message).with_next_step(next_step)
}

fn trouble(url: &str, event: Event) -> Option<Error> {
    let lost = |why| {
        of_broker(format!(
            "the connection to the broker of {url} is lost{why}"
        ))
    };
    match event {
        Event::Disconnected => Some(lost(String::new())),
        Event::ServerError(error) if error.to_string().to_lowercase().contains("permissions") => {
            let message = format!("the broker of {url} refuses: {error}");
            let next_step = "grant the user the permissions that docs/nats.md lists";
            Some(Error::new(ErrorKind::Source, message).with_next_step(next_step))
        }
        Event::ServerError(error) => Some(lost(format!(": {error}"))),
        _ => None,
    }
}
