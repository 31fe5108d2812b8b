//! A `HADOOP_HOME` in which the commands are sengi, and the jars are empty files that scripts can find.

use std::fs;
use std::path::Path;

use sengi_base::{Context, Result};

use super::{HADOOP_VERSION, NAMES};

/// Makes the folder, or brings it up to date.
pub fn install(home: &Path, namenode: &str) -> Result<()> {
    let address = namenode.replace('&', "&amp;").replace('<', "&lt;");
    let property =
        format!("<property><name>fs.defaultFS</name><value>hdfs://{address}</value></property>");
    let files = [
        (
            "etc/hadoop/core-site.xml".to_owned(),
            format!("<configuration>\n  {property}\n</configuration>\n"),
        ),
        (
            "share/hadoop/tools/lib/hadoop-streaming.jar".to_owned(),
            String::new(),
        ),
        (
            format!("share/hadoop/tools/lib/hadoop-streaming-{HADOOP_VERSION}.jar"),
            String::new(),
        ),
        (
            format!("share/hadoop/mapreduce/hadoop-mapreduce-examples-{HADOOP_VERSION}.jar"),
            String::new(),
        ),
    ];
    let (program, commands) = (std::env::current_exe()?, home.join("bin"));
    let write = || -> std::io::Result<()> {
        for (path, content) in files.map(|(name, content)| (home.join(name), content)) {
            if !fs::read_to_string(&path).is_ok_and(|old| old == content) {
                fs::create_dir_all(path.parent().unwrap_or(home))
                    .and_then(|()| fs::write(&path, content))?;
            }
        }
        fs::create_dir_all(&commands)?;
        for link in NAMES
            .map(|name| commands.join(name))
            .iter()
            .filter(|it| !it.read_link().is_ok_and(|to| to == program))
        {
            // A running task may need the command at any moment.
            let new = link.with_added_extension(std::process::id().to_string());
            std::os::unix::fs::symlink(&program, &new).and_then(|()| fs::rename(&new, link))?;
        }
        Ok(())
    };
    write().context(home.display())
}
