//! How a command ends.

use sengi_base::Error;

/// Why a command stopped short. A failure that concerns just one path does not stop it.
pub enum Stop {
    /// The arguments make no sense.
    Misuse(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub type Outcome = Result<(), Stop>;
