//! The number of reducers, for the drivers that plan by it.

use sengi_mapreduce::{Driver, Result};

/// How many reducers the command line asks for.
pub fn requested(driver: &Driver) -> Result<u32> {
    match driver.settings().text("mapreduce.job.reduces") {
        Some(text) => Ok(text.trim().parse()?),
        None => Ok(1),
    }
}
