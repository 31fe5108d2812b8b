//! A `HADOOP_HOME` in which the commands are sengi, and the jars are empty files that scripts can
//! find.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io, process};

use sengi_base::{Context, Result};

pub const COMMANDS: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];
/// The version whose options and property names clients should use.
pub const HADOOP_VERSION: &str = "3.3.6";

/// Makes the folder, or brings it up to date.
pub fn install(home: &Path, namenode: &str) -> Result<()> {
    let program = env::current_exe()?;
    write_files(home, namenode).context(home.display())?;
    link_commands(&home.join("bin"), &program).context(home.display())
}

fn write_files(home: &Path, namenode: &str) -> io::Result<()> {
    let address = namenode.replace('&', "&amp;").replace('<', "&lt;");
    let property =
        format!("<property><name>fs.defaultFS</name><value>hdfs://{address}</value></property>");
    let core_site = format!("<configuration>\n  {property}\n</configuration>\n");
    write_if_changed(home, "etc/hadoop/core-site.xml", &core_site)?;

    let jars = [
        "share/hadoop/tools/lib/hadoop-streaming.jar".to_owned(),
        format!("share/hadoop/tools/lib/hadoop-streaming-{HADOOP_VERSION}.jar"),
        format!("share/hadoop/mapreduce/hadoop-mapreduce-examples-{HADOOP_VERSION}.jar"),
    ];
    for jar in jars {
        write_if_changed(home, &jar, "")?;
    }
    Ok(())
}

fn write_if_changed(home: &Path, name: &str, content: &str) -> io::Result<()> {
    let path = home.join(name);
    if fs::read_to_string(&path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().expect("the file is below the home folder"))?;
    fs::write(&path, content)
}

fn link_commands(folder: &Path, program: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for name in COMMANDS {
        let link = folder.join(name);
        if link.read_link().is_ok_and(|target| target == program) {
            continue;
        }
        // A running task may need the command at any moment, so the link is replaced in one step.
        let new = link.with_added_extension(process::id().to_string());
        symlink(program, &new)?;
        fs::rename(&new, &link)?;
    }
    Ok(())
}
