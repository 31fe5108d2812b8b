//! A `HADOOP_HOME` in which the commands are sengi, and the jars are empty files that scripts can
//! find.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io, process};

use sengi_base::{Context, Result, fail};
use sengi_dfs::NAME_SERVICE;
use sengi_net::rpc::Connection;
use sengi_net::security::Credentials;
use sengi_proto::fs::DescribeRequest;

pub const COMMANDS: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];
/// The version whose options and property names clients should use.
pub const HADOOP_VERSION: &str = "3.3.6";
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// Makes the folder, or brings it up to date.
pub fn install(home: &Path, namenodes: &[String]) -> Result<()> {
    for name in COMMANDS {
        let command = home.join("bin").join(name);
        if command.is_file() && !command.is_symlink() {
            fail!(
                AlreadyExists,
                "{} is Hadoop's own, and would be replaced; choose a new folder",
                command.display()
            );
        }
    }
    let program = env::current_exe()?;
    write_files(home, namenodes).context(home.display())?;
    link_commands(&home.join("bin"), &program).context(home.display())
}

pub fn default_fs(namenodes: &[String]) -> String {
    match namenodes {
        [only] => format!("hdfs://{only}"),
        _ => format!("hdfs://{NAME_SERVICE}"),
    }
}

/// The addresses that were given, or if that is only one, all that its NameNode names. Each master is
/// then at the same place in the list, whichever was asked.
pub fn all_namenodes(given: Vec<String>, credentials: Credentials) -> Result<Vec<String>> {
    let [only] = &given[..] else {
        return Ok(given);
    };
    let namenode = Connection::new("NameNode", only, credentials)?;
    // The cluster need not be running, and a refusal names the masters too.
    let _ = namenode.call_once(DescribeRequest {}, ANSWER_LIMIT);
    let mut learnt = namenode.addresses();
    learnt.sort();
    Ok(learnt)
}

/// What the site files call the NameNode with this index.
pub fn namenode_id(index: usize) -> String {
    format!("nn{}", index + 1)
}

/// What Hadoop's clients need in order to fail over.
fn name_service(namenodes: &[String]) -> Vec<(String, String)> {
    let ids: Vec<String> = (0..namenodes.len()).map(namenode_id).collect();
    let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
    let mut properties = vec![
        ("dfs.nameservices".to_owned(), NAME_SERVICE.to_owned()),
        (format!("dfs.ha.namenodes.{NAME_SERVICE}"), ids.join(",")),
        (
            format!("dfs.client.failover.proxy.provider.{NAME_SERVICE}"),
            provider.to_owned(),
        ),
    ];
    for (id, address) in ids.iter().zip(namenodes) {
        for kind in ["rpc", "http", "https"] {
            properties.push((
                format!("dfs.namenode.{kind}-address.{NAME_SERVICE}.{id}"),
                address.clone(),
            ));
        }
    }
    properties
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// What Hadoop's clients need in order to find these NameNodes, if there are any.
pub fn site_file(namenodes: &[String]) -> String {
    let mut properties = Vec::new();
    if !namenodes.is_empty() {
        properties.push(("fs.defaultFS".to_owned(), default_fs(namenodes)));
    }
    if namenodes.len() > 1 {
        properties.extend(name_service(namenodes));
    }
    let mut xml = "<configuration>\n".to_owned();
    for (name, value) in properties {
        let value = escape(&value);
        xml += &format!("  <property><name>{name}</name><value>{value}</value></property>\n");
    }
    xml + "</configuration>\n"
}

fn write_files(home: &Path, namenodes: &[String]) -> io::Result<()> {
    let notice = "<!-- sengi writes this file anew. Put your own settings into hdfs-site.xml. -->";
    let core_site = format!("{notice}\n{}", site_file(namenodes));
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
