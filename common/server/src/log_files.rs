//! A daemon's rotated logs: `logs/NAME.DATE.log` in its folder, with the date in UTC.
//!
//! They are opened before the daemon has closed its folder. So in secure mode each file is closed
//! to other accounts from the moment that it is made.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;

use sengi_base::settings::{self, Configure, Period};
use sengi_base::{Context, Result, Settings, clock, durable};

const FOLDER: &str = "logs";
const PRIVATE: u32 = 0o600;
const USUAL: u32 = 0o666;
const HOUR_MS: u64 = 3_600_000;
const DAY_MS: u64 = 24 * HOUR_MS;

pub struct LogFiles {
    folder: PathBuf,
    name: &'static str,
    is_hourly: bool,
    most_files: usize,
    mode: u32,
    current: Mutex<Option<Current>>,
}

struct Current {
    /// Hours or days since 1970.
    period: u64,
    file: Arc<File>,
}

impl LogFiles {
    pub fn open(daemon_folder: &Path, name: &'static str, settings: &Settings) -> Result<Self> {
        let is_secure = settings.get(&settings::KEYS).is_some();
        let files = Self {
            folder: daemon_folder.join(FOLDER),
            name,
            is_hourly: settings.get(&settings::LOG_ROTATION) == Some(Period::Hourly),
            most_files: settings.get(&settings::LOG_FILES) as usize,
            mode: if is_secure { PRIVATE } else { USUAL },
            current: Mutex::default(),
        };
        durable::create_folder(&files.folder).context(files.folder.display())?;
        files
            .file_at(clock::wall_ms())
            .context(files.folder.display())?;
        Ok(files)
    }

    /// While the next file cannot be made, records go on to the last.
    fn file_at(&self, now_ms: u64) -> io::Result<Arc<File>> {
        let period_ms = if self.is_hourly { HOUR_MS } else { DAY_MS };
        let period = now_ms / period_ms;
        let last = match &*self.current.lock() {
            Some(current) if current.period == period => return Ok(current.file.clone()),
            current => current.as_ref().map(|current| current.file.clone()),
        };
        let path = self.path_at(now_ms);
        let opened = File::options()
            .append(true)
            .create(true)
            .mode(self.mode)
            .open(&path);
        let file = match opened {
            Ok(file) => Arc::new(file),
            Err(error) => return last.ok_or(error),
        };
        *self.current.lock() = Some(Current {
            period,
            file: file.clone(),
        });
        self.delete_the_oldest(&path);
        Ok(file)
    }

    fn path_at(&self, now_ms: u64) -> PathBuf {
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(now_ms))
            .to_string();
        let length = if self.is_hourly {
            "2026-12-31T23".len()
        } else {
            "2026-12-31".len()
        };
        let date = time[..length].replace('T', "-");
        self.folder.join(format!("{}.{date}.log", self.name))
    }

    fn delete_the_oldest(&self, current: &Path) {
        let mut others = list(&self.folder, self.name);
        others.retain(|path| path != current);
        let surplus = (others.len() + 1).saturating_sub(self.most_files);
        for path in others.iter().take(surplus) {
            let _ = fs::remove_file(path);
        }
    }
}

/// The oldest first.
fn list(folder: &Path, name: &str) -> Vec<PathBuf> {
    let prefix = format!("{name}.");
    let mut paths = Vec::new();
    let Ok(entries) = fs::read_dir(folder) else {
        return paths;
    };
    for entry in entries.flatten() {
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if file_name.starts_with(&prefix) && file_name.ends_with(".log") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}

/// Closes the logs that are there to other accounts. They may date from before the cluster was
/// secure, or from sengi 0.1.0.
pub fn close_existing(daemon_folder: &Path, name: &str) -> Result<()> {
    for path in list(&daemon_folder.join(FOLDER), name) {
        fs::set_permissions(&path, Permissions::from_mode(PRIVATE)).context(path.display())?;
    }
    Ok(())
}

impl Write for &LogFiles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file_at(clock::wall_ms())?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for LogFiles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_has_a_private_file_and_the_oldest_go() {
        const NEW_YEAR_2200_MS: u64 = 7_258_118_400_000;
        let folder = tempfile::tempdir().unwrap();
        let mut settings = Settings::default();
        for assignment in [
            "sengi.log.rotation=hourly",
            "sengi.log.files=2",
            "sengi.security.keys=/keys",
        ] {
            settings.assign(assignment).unwrap();
        }
        let files = LogFiles::open(folder.path(), "audit", &settings).unwrap();
        for minutes in [0, 60, 120, 150] {
            files
                .file_at(NEW_YEAR_2200_MS + minutes * 60_000)
                .unwrap()
                .write_all(b"x")
                .unwrap();
        }

        let kept = list(&files.folder, "audit");
        assert_eq!(
            kept,
            ["audit.2200-01-01-01.log", "audit.2200-01-01-02.log"]
                .map(|name| files.folder.join(name))
        );
        let newest = kept[1].metadata().unwrap();
        assert_eq!(newest.len(), 2);
        assert_eq!(newest.permissions().mode() & 0o777, PRIVATE);
    }
}
