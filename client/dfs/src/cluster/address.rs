//! Which cluster a command means, and where its NameNodes are.

use sengi_base::settings::{self, Configure};
use sengi_base::{Settings, text};

pub const DEFAULT_PORT: u16 = 8020;
/// What `hdfs://sengi` names: all the NameNodes of a cluster that has several.
pub const NAME_SERVICE: &str = "sengi";
/// Programs built with sengi 0.1.0 cannot read a list in `SENGI_CLUSTER`, so it stands here.
pub const MASTERS_VARIABLE: &str = "SENGI_MASTERS";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The cluster that a command names: itself, in `fs.defaultFS`, in `SENGI_CLUSTER` or in `sengi.masters`.
pub fn named_cluster(given: Option<String>, settings: &Settings) -> Option<String> {
    given
        .or_else(|| settings.get(&settings::DEFAULT_FS))
        .or_else(|| variable("SENGI_CLUSTER"))
        .or_else(|| settings.get(&settings::MASTERS).into_iter().next())
}

/// The cluster that a command means: the one that it names, or else this machine's.
pub fn choose_cluster(given: Option<String>, settings: &Settings) -> String {
    named_cluster(given, settings).unwrap_or_else(|| format!("127.0.0.1:{DEFAULT_PORT}"))
}

pub(super) fn authority(address: &str) -> &str {
    address
        .trim()
        .trim_start_matches("hdfs://")
        .trim_end_matches('/')
}

/// `HOST:PORT`, from that, a bare host, or an `hdfs://` URI of either.
pub fn host_and_port(address: &str) -> String {
    let address = authority(address);
    if text::has_port(address) {
        address.to_owned()
    } else {
        format!("{address}:{DEFAULT_PORT}")
    }
}

/// The NameNodes to try for an address, a list of them or a name service. There is at least one.
pub fn namenodes(address: &str, settings: &Settings) -> Vec<String> {
    if let Some(listed) = name_service(authority(address), settings) {
        return listed;
    }
    let mut given: Vec<String> = address.split(',').map(host_and_port).collect();
    let mut others = masters_beside(&given[0], settings);
    if authority(address) == NAME_SERVICE && others.is_empty() {
        let named = choose_cluster(None, settings);
        if named.contains(',') {
            return named.split(',').map(host_and_port).collect();
        }
        others = masters_beside(&host_and_port(&named), settings);
        if !others.is_empty() {
            return others;
        }
    }
    others.retain(|other| !given.contains(other));
    given.append(&mut others);
    given
}

/// As Hadoop's site files define one.
pub(super) fn name_service(name: &str, settings: &Settings) -> Option<Vec<String>> {
    let mut addresses = Vec::new();
    for id in settings
        .text(&format!("dfs.ha.namenodes.{name}"))?
        .split(',')
    {
        let key = format!("dfs.namenode.rpc-address.{name}.{}", id.trim());
        addresses.push(host_and_port(settings.text(&key)?));
    }
    Some(addresses)
}

/// A list counts only if it holds the address, since it may be left over from another cluster.
fn masters_beside(address: &String, settings: &Settings) -> Vec<String> {
    let exported = variable(MASTERS_VARIABLE).unwrap_or_default();
    let lists = [
        exported.split(',').map(host_and_port).collect(),
        settings.get(&settings::MASTERS),
    ];
    lists
        .into_iter()
        .find(|list: &Vec<String>| list.contains(address))
        .unwrap_or_default()
}
