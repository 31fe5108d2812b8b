//! How deep and how long a path is, which both have limits.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reach {
    pub levels: u32,
    pub bytes: u32,
}

impl Reach {
    /// With one more name, and the slash before it.
    pub fn with(self, name: &str) -> Self {
        Self {
            levels: self.levels.saturating_add(1),
            bytes: self.bytes.saturating_add(1 + name.len() as u32),
        }
    }

    pub fn is_within(self, limit: Self) -> bool {
        self.levels <= limit.levels && self.bytes <= limit.bytes
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            levels: self.levels.max(other.levels),
            bytes: self.bytes.max(other.bytes),
        }
    }
}
