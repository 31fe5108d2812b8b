//! A split as the scheduler sees it.

use sengi_dfs::Replica;

/// One map's share of the input, with what the scheduler needs to know of it.
pub struct Split<S> {
    pub(crate) raw: S,
    pub(crate) length: u64,
    /// Nodes, each with its rack.
    pub(crate) places: Vec<(String, String)>,
}

impl<S> Split<S> {
    /// A split of about `length` bytes that may run anywhere. Longer splits start first.
    pub fn new(raw: S, length: u64) -> Self {
        Self {
            raw,
            length,
            places: Vec::new(),
        }
    }

    /// Asks for the map to run where these replicas are.
    pub fn near(self, replicas: &[Replica]) -> Self {
        Self {
            places: replicas
                .iter()
                .map(|replica| (replica.node.clone(), replica.rack.clone()))
                .collect(),
            ..self
        }
    }

    /// The same share of the input, described to its map in another way.
    pub fn map<T>(self, convert: impl FnOnce(S) -> T) -> Split<T> {
        Split {
            raw: convert(self.raw),
            length: self.length,
            places: self.places,
        }
    }
}
