//! `sengi cluster status`.

use sengi_base::Result;
use serde::Serialize;
use serde_json::json;

use super::layout::{Layout, Member};
use crate::terminal;

#[derive(Serialize)]
struct Daemon<'a> {
    name: &'a str,
    node: Option<&'a str>,
    rack: Option<&'a str>,
    pid: Option<u32>,
    alive: bool,
    address: String,
    dir: String,
    log: String,
}

fn describe<'a>(layout: &Layout, member: &'a Member) -> Daemon<'a> {
    let pid = layout.pid_of(member);
    Daemon {
        name: &member.name,
        node: member.node.as_deref(),
        rack: member.rack.as_deref(),
        pid,
        alive: pid.is_some(),
        address: layout.address(member),
        dir: layout.folder_of(member).display().to_string(),
        log: layout.log_of(member).display().to_string(),
    }
}

pub fn print_json(layout: &Layout) -> Result<()> {
    let daemons: Vec<Daemon> = layout
        .members
        .iter()
        .map(|member| describe(layout, member))
        .collect();
    terminal::print_json(&json!({"namenode": layout.namenode(), "daemons": daemons}))
}

pub fn print_table(layout: &Layout) -> Result<()> {
    let mut rows = Vec::new();
    for member in &layout.members {
        let daemon = describe(layout, member);
        let state = match daemon.pid {
            Some(pid) => format!("up, pid {pid}"),
            None => "down".to_owned(),
        };
        rows.push([
            daemon.name.to_owned(),
            daemon.node.unwrap_or("").to_owned(),
            daemon.rack.unwrap_or("").to_owned(),
            daemon.address,
            state,
        ]);
    }
    terminal::print_table(["DAEMON", "NODE", "RACK", "ADDRESS", "STATE"], rows)
}
