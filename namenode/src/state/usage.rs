//! What quotas count. Every folder keeps the sum for all that is below it, so setting a quota, or
//! moving a subtree past one, never takes a walk.
//!
//! Sums wrap. Clients state the lengths of their blocks, and must not be able to cause an overflow.

use std::ops::{Add, Neg, Sub};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Files and folders.
    pub names: i64,
    /// Bytes, of every replica.
    pub space: i64,
}

impl Usage {
    pub fn of_names(count: usize) -> Self {
        Self {
            names: count as i64,
            space: 0,
        }
    }

    pub fn of_bytes(length: u64, replication: u16) -> Self {
        Self {
            names: 0,
            space: length.wrapping_mul(replication.into()) as i64,
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            names: self.names.wrapping_add(other.names),
            space: self.space.wrapping_add(other.space),
        }
    }
}

impl Neg for Usage {
    type Output = Self;

    fn neg(self) -> Self {
        Self::default() - self
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            names: self.names.wrapping_sub(other.names),
            space: self.space.wrapping_sub(other.space),
        }
    }
}

/// The inodes and replicas that only a folder's snapshots hold. They count towards its quotas.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retained {
    pub usage: Usage,
    /// How many of the names are folders.
    pub directories: i64,
    /// The bytes, without replicas.
    pub length: i64,
}

impl Add for Retained {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usage: self.usage + other.usage,
            directories: self.directories + other.directories,
            length: self.length.wrapping_add(other.length),
        }
    }
}

impl Neg for Retained {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            usage: -self.usage,
            directories: -self.directories,
            length: self.length.wrapping_neg(),
        }
    }
}
