//! Connections to NATS. Once one is lost, all that rests on it fails and is begun again.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, jetstream};
use tokio::runtime::{Builder, Runtime};

use super::{NatsUrl, of_broker};
use crate::threads::lock;
use crate::{Error, ErrorKind, Result, Stop};

/// A connection counts as lost after three of these without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Does the input and output of all connections, for threads that block.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("tapline-nats");
    builder
        .enable_all()
        .build()
        .expect("a thread can be started")
});

/// By URL.
static DISCOVERED: Mutex<BTreeMap<String, Discovered>> = Mutex::new(BTreeMap::new());

/// The servers that a cluster has told of, which take over when the URL's own are down.
#[derive(Clone)]
struct Discovered {
    servers: Vec<String>,
    /// Whether it has told of them over TLS.
    has_tls: bool,
}

/// The first failure of some work. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Fuse {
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
pub(crate) async fn connect(url: &NatsUrl, fuse: &Fuse) -> Result<Client> {
    let name = url.to_string();
    let client = match options(url, fuse).await?.connect(&url.servers).await {
        Ok(client) => client,
        Err(error) => {
            let refusal = refusal(url, &error);
            let known = lock(&DISCOVERED).get(&name).cloned();
            let known = known
                .filter(|it| !it.servers.is_empty() && refusal.kind() == ErrorKind::Unavailable);
            let Some(Discovered { servers, has_tls }) = known else {
                return Err(refusal);
            };
            let mut options = options(url, fuse).await?.require_tls(has_tls);
            // Servers announce their addresses, which their certificates seldom name.
            if has_tls && servers.iter().all(|it| it.parse::<SocketAddr>().is_ok()) {
                let (host, _port) = url.servers[0].rsplit_once(':').expect("each has its port");
                options = options.tls_server_name(host.trim_matches(['[', ']']));
            }
            options.connect(servers).await.map_err(|_| refusal)?
        }
    };
    let server = client.server_info();
    let discovered = Discovered {
        has_tls: server.tls_required || requires_tls(url),
        servers: server.connect_urls,
    };
    lock(&DISCOVERED).insert(name, discovered);
    Ok(client)
}

fn requires_tls(url: &NatsUrl) -> bool {
    let names_a_file = ["tlsca", "tlscert"]
        .iter()
        .any(|it| url.option(it).is_some());
    url.has_tls_scheme || names_a_file || url.option("tlsfirst").is_some_and(|it| it == "true")
}

async fn options(url: &NatsUrl, fuse: &Fuse) -> Result<ConnectOptions> {
    let (name, fuse) = (url.to_string(), fuse.clone());
    let options = login(url).await?.name("tapline");
    Ok((options.custom_inbox_prefix(url.subject("inbox")))
        .ping_interval(PING_INTERVAL)
        .event_callback(move |event| {
            drop(trouble(&name, event).map(|cause| fuse.blow(cause)));
            async {}
        }))
}

/// It must be called on [`RUNTIME`].
pub(crate) fn jetstream(url: &NatsUrl, client: Client) -> jetstream::Context {
    match url.option("js-domain") {
        Some(domain) => jetstream::with_domain(client, domain),
        None => jetstream::new(client),
    }
}

async fn login(url: &NatsUrl) -> Result<ConnectOptions> {
    // The path is not shown, since it may be the secret itself.
    let unreadable = |option: &str, cause: std::io::Error| {
        let message = format!("cannot use the {option} file of {url}: {cause}");
        Error::new(ErrorKind::Invalid, message).with_next_step("give the path of such a file")
    };
    let mut options = ConnectOptions::new().require_tls(requires_tls(url));
    match url.option("tlsfirst").as_deref() {
        Some("true") => options = options.tls_first(),
        Some("false") | None => {}
        Some(_) => {
            let error = Error::new(ErrorKind::Invalid, format!("{url} has a wrong tlsfirst"));
            return Err(error.with_next_step("give true or false"));
        }
    }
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
        options = with_file.map_err(|cause| unreadable("creds", cause))?;
    }
    if let Some(path) = url.option("nkey") {
        let text = std::fs::read_to_string(&path).map_err(|it| unreadable("nkey", it))?;
        // `nk` writes the seed alone, and `nsc` between lines of dashes.
        let seed = text.split_whitespace().find(|word| word.starts_with("SU"));
        let no_seed = || unreadable("nkey", std::io::Error::other("it has no user's seed"));
        options = options.nkey(seed.ok_or_else(no_seed)?.to_owned());
    }
    if let Some(path) = url.option("tlsca") {
        options = options.add_root_certificates(path.into());
    }
    match (url.option("tlscert"), url.option("tlskey")) {
        (Some(certificate), Some(key)) => {
            Ok(options.add_client_certificate(certificate.into(), key.into()))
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
