//! Where a daemon listens, and the name under which others reach it.

use std::net::{SocketAddr, TcpListener};

use clap::Args;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, error, fail};

#[derive(Args, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Network {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    pub bind: Option<std::net::IpAddr>,
    /// The name under which others reach this machine [default: the bind address, or the host's name for 0.0.0.0]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// Allow an address beyond loopback. Whoever can reach it can then read any file and run any program
    #[arg(long)]
    pub insecure: bool,
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

impl Network {
    fn ip(&self) -> std::net::IpAddr {
        self.bind.unwrap_or(std::net::Ipv4Addr::LOCALHOST.into())
    }

    pub fn listen(&self, port: u16, settings: &Settings) -> Result<TcpListener> {
        let address = SocketAddr::new(self.ip(), port);
        if !address.ip().is_loopback() && !self.insecure && settings.get(&settings::KEYS).is_none()
        {
            fail!(
                InvalidInput,
                "--bind {} lets the network run programs here; use secure mode (--secure, or sengi.security.keys), or \
                 add --insecure",
                address.ip()
            );
        }
        if self.insecure && settings.get(&settings::KEYS).is_some() {
            fail!(InvalidInput, "--insecure does not go with secure mode");
        }
        let listener = TcpListener::bind(address).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::AddrInUse => {
                error!(
                    Busy,
                    "port {port} is in use on {}; choose another with --port",
                    address.ip()
                )
            }
            _ => error!(
                Other,
                "cannot listen on {address}: {}",
                sengi_base::Error::from(cause)
            ),
        })?;
        // Hundreds of tasks may connect at once, and the standard library's backlog is short.
        rustix::net::listen(&listener, 4096).map_err(std::io::Error::from)?;
        Ok(listener)
    }

    /// The `HOST:PORT` that others use.
    pub fn address(&self, port: u16) -> String {
        match self
            .advertise
            .clone()
            .or_else(|| self.ip().is_unspecified().then(host_name))
        {
            Some(host) => format!("{host}:{port}"),
            None => SocketAddr::new(self.ip(), port).to_string(),
        }
    }

    pub fn as_arguments(&self) -> Vec<String> {
        let (bind, advertise) = (
            self.bind.map(|ip| format!("--bind={ip}")),
            self.advertise
                .as_ref()
                .map(|it| format!("--advertise={it}")),
        );
        [
            bind,
            advertise,
            self.insecure.then(|| "--insecure".to_owned()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
