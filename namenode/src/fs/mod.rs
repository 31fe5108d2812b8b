//! File-system operations, as functions. They keep nothing.
//!
//! A read takes the leader by `&`, and its helpers take only the part that they look at. A change
//! makes its checks, and then its edits through a transaction. One that must not take effect twice
//! runs inside `Leader::once`, which consults the retry cache. Both fronts call these functions, so
//! permissions and retries are settled in one place.

pub mod acls;
pub mod browsing;
pub mod changes;
pub(crate) mod creation;
pub mod diff;
pub mod opening;
pub(crate) mod paths;
pub mod quotas;
pub mod reads;
pub mod removal;
pub mod snapshots;
pub mod writes;
pub mod xattrs;
