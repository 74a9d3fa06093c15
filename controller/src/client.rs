//! Reaches a running controller: by its socket, or by its URL.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Url};
use serde::de::DeserializeOwned;

use crate::config;
use crate::console::shell_word;
use crate::failure::{Failure, Kind, Result};
use crate::http::files::{self, SocketPath, Token};
use crate::http::routes;
use crate::outgoing;
use crate::protocol::{Command, Reply};
use crate::state::State;
use crate::status::Status;

const UNREACHABLE: State = State::UnableToContactController;
const TOKEN_VARIABLE: &str = "TAPLINE_TOKEN";
const READ_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Controller")]
pub struct Arguments {
    /// The configuration
    #[arg(long, value_name = "FILE", default_value = "tapline.toml")]
    pub config: PathBuf,

    /// Talk to the controller at https://HOST:PORT, not to that of the configuration on this machine
    #[arg(long, value_name = "URL")]
    controller: Option<String>,

    /// That controller's token [default: $TAPLINE_TOKEN]
    #[arg(long, value_name = "FILE", requires = "controller")]
    token_file: Option<PathBuf>,

    /// Trust this certificate or authority (PEM), not the system's authorities
    #[arg(long, value_name = "FILE", requires = "controller")]
    ca: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Option<Token>,
    local: Option<Local>,
}

struct Local {
    config: PathBuf,
    state: PathBuf,
    _socket: SocketPath,
}

impl Client {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        match &arguments.controller {
            Some(url) => Self::remote(url, arguments),
            None => Self::local(&arguments.config),
        }
    }

    fn local(config: &Path) -> Result<Self> {
        let state = config::state_folder(config);
        let socket = SocketPath::of(&state).map_err(|error| not_here(config, &error))?;
        let url = Url::parse("http://localhost").expect("it is a URL");
        Ok(Self {
            http: outgoing::client(&url, None, Some(socket.get()))?,
            url,
            token: None,
            local: Some(Local {
                config: config.to_owned(),
                state,
                _socket: socket,
            }),
        })
    }

    fn remote(url: &str, arguments: &Arguments) -> Result<Self> {
        let invalid = |message| Failure::invalid(message).with_next_step("use https://HOST:PORT");
        let url = Url::parse(url).ok();
        let url = url
            .filter(|url| {
                ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@')
            })
            .ok_or_else(|| invalid("--controller is not the URL of a controller"))?;
        if url.scheme() == "http" && !outgoing::is_loopback(&url) {
            return Err(invalid("http:// would show the token to the network"));
        }
        let token = match (&arguments.token_file, std::env::var(TOKEN_VARIABLE)) {
            (Some(file), _) => Some(Token::read(file)?),
            (None, Ok(text)) => Some(Token::parse(&text, TOKEN_VARIABLE)?),
            (None, Err(_)) => None,
        };
        Ok(Self {
            http: outgoing::client(&url, arguments.ca.as_deref(), None)?,
            url,
            token,
            local: None,
        })
    }

    pub fn is_remote(&self) -> bool {
        self.local.is_none()
    }

    pub async fn status(&self) -> Result<Status> {
        let request = self.http.get(self.at(routes::STATUS)).timeout(READ_TIME);
        let answer = self.send(request, self.token.as_ref()).await;
        self.decode(answer.map_err(|error| self.unreachable(error))?)
    }

    /// Waits for the outcome, however long that takes.
    pub async fn execute(&self, command: &Command) -> Result<Reply> {
        let body = serde_json::to_vec(command).expect("a command is plain data");
        if body.len() > routes::MOST_BODY_BYTES {
            return Err(routes::too_large());
        }
        // A frozen controller would take the command, and carry it out whenever it woke.
        let probe = self.http.get(self.at(routes::HEALTH) + "?live");
        let alive = probe.timeout(READ_TIME).send().await;
        alive.map_err(|error| self.unreachable(error))?;

        let own_token = self.local.as_ref().map(Local::token).transpose()?;
        let request = self.http.post(self.at(routes::COMMANDS));
        let request = request.header(CONTENT_TYPE, "application/json").body(body);
        let token = own_token.as_ref().or(self.token.as_ref());
        self.decode(self.send(request, token).await.map_err(|error| {
            let cause = outgoing::cause(error);
            let message = format!("{UNREACHABLE}: it gave no outcome of the command: {cause}");
            Failure::new(Kind::Unreachable, message)
                .with_next_step("see with `tapline status` whether it took effect")
        })?)
    }

    /// The address of the web page, with the token in the part that a browser does not send.
    pub fn link(&self) -> Result<String> {
        let Some(local) = &self.local else {
            return Ok(link(self.url.clone(), self.token.as_ref()));
        };
        let url = std::fs::read_to_string(local.state.join(files::URL)).unwrap_or_default();
        let url = Url::parse(&url).map_err(|_| {
            Failure::invalid("the controller has no web page")
                .with_next_step("remove `listen = \"off\"` from [http], and restart it")
        })?;
        Ok(link(url, Some(&local.token()?)))
    }

    fn at(&self, route: &str) -> String {
        self.url.origin().ascii_serialization() + route
    }

    async fn send(
        &self,
        request: RequestBuilder,
        token: Option<&Token>,
    ) -> reqwest::Result<(reqwest::StatusCode, Vec<u8>)> {
        let request = match token {
            Some(token) => request.bearer_auth(token.reveal()),
            None => request,
        };
        let response = request.send().await?;
        Ok((response.status(), response.bytes().await?.into()))
    }

    fn decode<T: DeserializeOwned>(&self, answer: (reqwest::StatusCode, Vec<u8>)) -> Result<T> {
        let (status, body) = answer;
        let strange = |_| {
            let message = format!("{UNREACHABLE}: the answer ({status}) is not a controller's");
            Failure::new(Kind::Unreachable, message).with_next_step(
                "check the address, and that the controller is the same version of tapline",
            )
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(strange);
        }
        let failure: Failure = serde_json::from_slice(&body).map_err(strange)?;
        if status == reqwest::StatusCode::UNAUTHORIZED && self.is_remote() {
            return Err(failure.with_next_step(format!(
                "give the file `token` of its state folder with --token-file, or its content in {TOKEN_VARIABLE}"
            )));
        }
        Err(failure)
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let is_frozen = error.is_timeout();
        let cause = outgoing::cause(error);
        match &self.local {
            Some(local) if is_frozen => not_here(&local.config, &cause)
                .with_next_step("see whether its process is suspended, or the machine overloaded"),
            Some(local) => not_here(&local.config, &cause),
            None => {
                let message = format!("{UNREACHABLE} at {}: {cause}", self.at(""));
                Failure::new(Kind::Unreachable, message).with_next_step(
                    "check that it runs and listens there, and give its certificate with --ca if the system does not trust it",
                )
            }
        }
    }
}

impl Local {
    fn token(&self) -> Result<Token> {
        Token::read(&self.state.join(files::TOKEN))
    }
}

fn link(mut url: Url, token: Option<&Token>) -> String {
    url.set_fragment(token.map(Token::reveal));
    url.into()
}

fn not_here(config: &Path, cause: &impl std::fmt::Display) -> Failure {
    let message = format!("{UNREACHABLE} of {}: {cause}", config.display());
    Failure::new(Kind::Unreachable, message).with_next_step(format!(
        "tapline run --config {}, or if it runs, give this command as its user",
        shell_word(config.display())
    ))
}
