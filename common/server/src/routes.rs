//! A daemon's table of routes: a handler for each type of request, and for each plain page.
//!
//! Only decoding, the handler and encoding depend on a request's type. The rest is in
//! [`crate::grpc`].

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::{MethodRouter, get};
use tower::util::MapRequestLayer;

use crate::authentication::Authenticator;
use crate::batch::{BatchRoute, ShortRoute};
use crate::grpc::{CallRoute, DuplexRoute, StartedCall};
use crate::monitoring::{self, Monitored};
use crate::{audit, metrics};
use sengi_base::Result;
use sengi_net::rpc::{Caller, Link, codec};
use sengi_proto::batch::BatchRequest;
use sengi_proto::{Call, Duplex};

/// Routes whose handlers share a state.
pub struct Routes<S> {
    state: Arc<S>,
    router: Router,
    short_routes: HashMap<&'static str, ShortRoute>,
}

impl<S: Send + Sync + 'static> Routes<S> {
    pub fn new(state: Arc<S>) -> Self {
        Self {
            state,
            router: Router::new(),
            short_routes: HashMap::new(),
        }
    }

    /// A route for plain HTTP. Its handler has to find out who calls.
    pub fn page(self, path: &str, handler: MethodRouter<Arc<S>>) -> Self {
        let handler = handler.with_state(self.state.clone());
        self.add(path, handler)
    }

    fn add(mut self, path: &str, handler: MethodRouter) -> Self {
        self.router = add_counted(self.router, path, handler);
        self
    }
}

/// Every route is added here, so that `/metrics` lists them all.
fn add_counted(router: Router, path: &str, handler: MethodRouter) -> Router {
    let counter = metrics::route_counter(path);
    let count = MapRequestLayer::new(move |request: Request| {
        counter.inc();
        request
    });
    router.route(path, handler.layer(count))
}

impl<S: Monitored + Authenticator> Routes<S> {
    /// Adds the pages that every daemon has.
    pub fn monitored(self) -> Self {
        self.page("/healthz", get(monitoring::health))
            .page("/readyz", get(monitoring::readiness))
            .page("/metrics", get(monitoring::metrics))
    }
}

impl<S: Authenticator> Routes<S> {
    /// The handler's future is dropped if the client goes away.
    pub fn call<C: Call, F>(
        mut self,
        handler: impl Fn(Arc<S>, Caller, C) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let state = self.state.clone();
        let route = CallRoute {
            daemon: self.state.clone(),
            size_limit: C::SIZE_LIMIT,
            start: Box::new(move |caller, encoded| {
                let request: C = codec::decode(encoded)?;
                let audit_entry = audit::Entry::new(&caller, &request, C::READS_ONLY);
                let reply = handler(state.clone(), caller, request);
                Ok(StartedCall {
                    handling: Box::pin(async move { Ok(codec::encode(&reply.await?)) }),
                    audit_entry,
                })
            }),
        };
        let route = Arc::new(route);
        if C::IS_SHORT {
            let short_route = ShortRoute {
                route: route.clone(),
                counter: metrics::route_counter(C::PATH),
            };
            self.short_routes.insert(C::PATH, short_route);
        }
        self.add(C::PATH, route.into_handler())
    }

    /// Takes batches of the short calls that have been added so far. Clients send them once an answer
    /// has had [`sengi_net::rpc::BATCHES_KEY`].
    pub fn batches(self) -> Self {
        let route = BatchRoute {
            daemon: self.state.clone(),
            routes: self.short_routes.clone(),
        };
        self.add(BatchRequest::PATH, route.into_handler())
    }

    /// Streams are for daemons. The handler runs to its end, and an error from it reaches the
    /// client after the messages it has sent.
    pub fn duplex<D: Duplex, F>(
        self,
        handler: impl Fn(Arc<S>, Caller, Link<D, D::Reply>) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let state = self.state.clone();
        let route = DuplexRoute {
            daemon: self.state.clone(),
            path: D::PATH,
            start: Box::new(move |caller, incoming, outgoing| {
                let link = Link::new(incoming, outgoing);
                Box::pin(handler(state.clone(), caller, link))
            }),
        };
        self.add(D::PATH, route.into_handler())
    }
}

impl<S> From<Routes<S>> for Router {
    fn from(routes: Routes<S>) -> Self {
        routes.router
    }
}
