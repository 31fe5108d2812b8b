//! `sengi cluster status`.

use sengi_base::Result;
use serde::Serialize;
use serde_json::json;

use super::layout::{Layout, Member};
use super::roles::Active;
use crate::terminal;

#[derive(Serialize)]
struct Daemon<'a> {
    name: &'a str,
    node: Option<&'a str>,
    rack: Option<&'a str>,
    pid: Option<u32>,
    alive: bool,
    /// Only for a live master, of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    address: String,
    dir: String,
    log: String,
}

fn describe<'a>(layout: &Layout, active: &Active, member: &'a Member) -> Daemon<'a> {
    let pid = layout.pid_of(member);
    let address = Some(layout.address(member));
    let has_role = member.role.is_master() && layout.masters() > 1 && pid.is_some();
    let is_active = address == active.namenode || address == active.jobtracker;
    Daemon {
        name: &member.name,
        node: member.node.as_deref(),
        rack: member.rack.as_deref(),
        pid,
        alive: pid.is_some(),
        role: has_role.then_some(if is_active { "active" } else { "standby" }),
        address: layout.address(member),
        dir: layout.folder_of(member).display().to_string(),
        log: layout.log_of(member).display().to_string(),
    }
}

pub fn print_json(layout: &Layout) -> Result<()> {
    let active = Active::find(layout);
    let daemons: Vec<Daemon> = layout
        .members
        .iter()
        .map(|member| describe(layout, &active, member))
        .collect();
    let namenode = active.namenode_or_any(layout);
    terminal::print_json(
        &json!({"namenode": namenode, "masters": layout.namenodes(), "daemons": daemons}),
    )
}

pub fn print_table(layout: &Layout) -> Result<()> {
    let active = Active::find(layout);
    let mut rows = Vec::new();
    for member in &layout.members {
        let daemon = describe(layout, &active, member);
        let state = match daemon.pid {
            Some(pid) => format!("{}, pid {pid}", daemon.role.unwrap_or("up")),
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
