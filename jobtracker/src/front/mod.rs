//! What the JobTracker answers on its port.

mod grpc;
mod monitoring;

pub use grpc::routes;
