//! Secure mode: what a process shows to others, and what it takes from them.
//!
//! A daemon proves itself with a TLS certificate, and a caller with a [`Token`]. There are two
//! values, and nothing is process-wide:
//!
//! | Value           | Held by               | Has                                          |
//! |-----------------|-----------------------|----------------------------------------------|
//! | [`Credentials`] | Every connection      | The authorities to trust, and a token        |
//! | [`Security`]    | Daemons and operators | The [`Keys`] that sign and check tokens      |
//!
//! Users find their credentials in the environment. Whoever has the cluster key signs their own, and a
//! worker's are in its key file. In open mode both values are empty, every check succeeds, and
//! callers are believed.

mod credentials;
pub mod delegation;
mod keys;
mod mode;
mod token;

pub use credentials::{AUTHORITY_VARIABLE, Credentials, TOKEN_VARIABLE};
pub use keys::{
    AUTHORITY_FILE, CERTIFICATE_FILE, CLUSTER_KEY_FILE, Keys, PRIVATE_KEY_FILE, STREAM_PROTOCOL,
    Trust, WORKER_KEY_FILE, new_worker_key, worker_user,
};
pub use mode::{DAEMON_USER, Security, check_is_worker};
pub use token::{Claims, Scope, Token};
