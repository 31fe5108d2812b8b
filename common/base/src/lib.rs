//! What every part of sengi stands on: errors, settings, time, durable files and stored formats. It
//! needs no runtime.
//!
//! Nothing here is a stable interface, apart from what `sengi-client` exports again.

mod call_id;
pub mod clock;
pub mod durable;
mod error;
pub mod linux;
pub mod lock;
pub mod logging;
pub mod parallel;
pub mod process;
pub mod settings;
pub mod stored;
pub mod text;
pub mod vint;

pub use call_id::CallId;
pub use error::{
    Context, Error, ErrorKind, Result, is_passing, kind_named, kind_numbered, tolerating,
    without_errno,
};
pub use settings::Settings;
