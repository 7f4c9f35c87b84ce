//! Connections to a Postgres server, as its client.

mod trust;

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use crate::{Error, Result};
use trust::Trust;

const LONGEST_CONNECT: Duration = Duration::from_secs(10);

/// Where a server is, and how to reach it. It is shown without its user and password.
#[derive(Clone)]
pub(crate) struct Postgres {
    config: Config,
    trust: Trust,
    shown: String,
}

impl Postgres {
    /// Reads a URL as libpq does. No error repeats it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &dyn fmt::Display| {
            Error::Input(format!(
                "the address of Postgres is wrong ({why}); write it like postgres://user@host:5432/database"
            ))
        };
        let mut url = Url::parse(text).map_err(|error| wrong(&error))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(wrong(&"it does not begin with postgres://"));
        }
        if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return Err(wrong(&"#, and any @, / or ? in a name or password, must be percent-encoded"));
        }
        // The driver knows neither the modes that verify nor their roots.
        let setting = |name| url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value);
        let roots = setting("sslrootcert").map(String::from);
        let default = if roots.as_deref() == Some(trust::SYSTEM) { "verify-full" } else { "prefer" };
        let (mode, trust) = match (setting("sslmode").as_deref().unwrap_or(default), roots) {
            ("disable", _) => (SslMode::Disable, Trust::Anyone),
            ("allow" | "prefer", _) => (SslMode::Prefer, Trust::Anyone),
            ("require", None) => (SslMode::Require, Trust::Anyone),
            ("require" | "verify-ca", Some(file)) if file != trust::SYSTEM => (SslMode::Require, Trust::Issuer(file)),
            // Anyone can get a certificate from the system's roots, so with those the name must be checked.
            ("require" | "verify-ca" | "verify-full", roots) => (SslMode::Require, Trust::IssuerAndName(roots)),
            _ => return Err(wrong(&"sslmode is disable, prefer, require, verify-ca or verify-full")),
        };
        let is_own = |pair: &str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let others: Vec<_> = url.query().unwrap_or_default().split('&').filter(|pair| !is_own(pair)).collect();
        url.set_query(Some(&others.join("&")));

        let mut config: Config = url.as_str().parse().map_err(|error| wrong(&cause(&error)))?;
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("trueup");
        }
        let shown = format!("postgres://{}", &url[url::Position::BeforeHost..url::Position::AfterPath]);
        Ok(Self { config, trust, shown })
    }

    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    /// Without a password of its own, it takes `PGPASSWORD`. The connection lives as long as the client.
    pub async fn connect(&self) -> Result<Client> {
        let mut config = self.config.clone();
        if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| !self.has_password()) {
            config.password(password);
        }
        let patience = config.get_connect_timeout().copied().unwrap_or(LONGEST_CONNECT);
        let connecting = config.connect(MakeRustlsConnect::new(self.trust.config()?));
        let (client, connection) = tokio::time::timeout(patience, connecting)
            .await
            .map_err(|_| Error::Unavailable(format!("{self} did not answer in {patience:?}; check its address")))?
            .map_err(|error| self.error(&error))?;
        // Its faults reach the client's calls as well.
        tokio::spawn(connection);
        Ok(client)
    }

    /// Ends the query that a client of this server is running.
    pub async fn cancel(&self, client: &Client) -> Result<()> {
        let tls = MakeRustlsConnect::new(self.trust.config()?);
        client.cancel_token().cancel_query(tls).await.map_err(|error| self.error(&error))
    }

    pub fn error(&self, error: &tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(refusal) => {
                let (code, message) = (refusal.code().code(), refusal.message());
                // The classes of lost connections, conflicts, lack of resources and shutdowns.
                let is_passing = ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class));
                let message = format!("{self} answered: {message} (SQLSTATE {code})");
                if is_passing { Error::Unavailable(message) } else { Error::Refused(message) }
            }
            None => Error::Unavailable(format!("{self}: {}; check its address, password and sslmode", cause(error))),
        }
    }
}

/// The driver's own text names only the kind of error.
fn cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}

impl fmt::Display for Postgres {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
