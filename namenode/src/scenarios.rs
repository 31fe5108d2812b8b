//! Runs the scripts in `scenarios/`, whose README lists the commands.
//!
//! The leader is the real one. Its DataNodes are stand-ins that keep a stamp and a length for each
//! replica, and carry out their orders only when the script says so.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use goldenscript::Argument;
use sengi_base::Settings;
use sengi_base::clock::Now;
use sengi_net::security::Security;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, Heartbeat, RecoveryInfo, Registration, Replica};
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION};

use crate::config::Config;
use crate::fs::{changes, opening, reads, removal, writes};
use crate::state::{Edit, Ownership, State};
use crate::{Leader, Session, User, admin, to_the_end};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct DataNode {
    rack: String,
    session: Option<Session>,
    has_restarted: bool,
    replicas: BTreeMap<BlockId, Replica>,
    orders: Vec<Order>,
}

struct Writer {
    lease: fs::Lease,
    block: Option<Block>,
    pipeline: Vec<NodeId>,
}

struct Scenario {
    leader: Leader,
    nodes: BTreeMap<NodeId, DataNode>,
    writers: BTreeMap<String, Writer>,
    output: Vec<String>,
}

struct Command {
    name: String,
    words: Vec<String>,
    options: BTreeMap<String, String>,
}

impl TryFrom<&goldenscript::Command> for Command {
    type Error = Box<dyn Error>;

    fn try_from(command: &goldenscript::Command) -> Outcome<Self> {
        let mut words = Vec::new();
        let mut options = BTreeMap::new();
        for argument in &command.args {
            match argument {
                Argument::Positional(word) => words.push(word.clone()),
                Argument::KeyValue(key, value) => {
                    options.insert(key.clone(), value.clone());
                }
                _ => return Err("unknown kind of argument".into()),
            }
        }
        Ok(Self {
            name: command.name.clone(),
            words,
            options,
        })
    }
}

impl Command {
    fn number(&self, key: &str) -> u64 {
        self.options[key].parse().unwrap()
    }

    fn option(&self, key: &str, default: &str) -> String {
        self.options
            .get(key)
            .map_or(default, String::as_str)
            .to_owned()
    }

    fn nodes(&self) -> Vec<NodeId> {
        let numbers = self.words.iter().filter_map(|word| word.strip_prefix("dn"));
        numbers
            .map(|number| NodeId(number.parse().unwrap()))
            .collect()
    }
}

fn root() -> User {
    User {
        name: "root".to_owned(),
        groups: Default::default(),
        call: None,
    }
}

fn name(node: NodeId) -> String {
    format!("dn{}", node.0)
}

/// In order, so that a script does not depend on shuffling.
fn names(nodes: impl IntoIterator<Item = NodeId>) -> String {
    let mut names: Vec<String> = nodes.into_iter().map(name).collect();
    names.sort();
    format!("[{}]", names.join(" "))
}

fn show(block: Block) -> String {
    format!(
        "blk_{} stamp={} length={}",
        block.id.0, block.stamp.0, block.length
    )
}

fn show_edit(edit: &Edit) -> Option<String> {
    Some(match edit {
        Edit::CreateFile { holder, .. } => format!("create the file, with a lease for {holder}"),
        Edit::AddBlock { pipeline, .. } => format!("add a block on {}", names(pipeline.clone())),
        Edit::SetLastBlock {
            stamp,
            length,
            pipeline,
            ..
        } => {
            let state = match pipeline {
                Some(nodes) => format!("under construction on {}", names(nodes.clone())),
                None => "complete".to_owned(),
            };
            format!(
                "the last block has stamp={} length={length}, {state}",
                stamp.0
            )
        }
        Edit::KeepBlocks { count, .. } => format!("keep {count} of the file's blocks"),
        Edit::IssueStamp => "issue a generation stamp".to_owned(),
        Edit::Reopen { .. } => "reopen the file".to_owned(),
        Edit::RevokeLease {
            is_truncating: true,
            ..
        } => "truncate the last block".to_owned(),
        Edit::RevokeLease { .. } => "revoke the lease".to_owned(),
        Edit::Close { .. } => "close the file".to_owned(),
        Edit::Delete { .. } => "delete the file".to_owned(),
        Edit::SetAttributes { .. } => "set the file's attributes".to_owned(),
        Edit::SetDecommissioning { node, .. } => format!("decommission {node}"),
        Edit::FreshSerials { .. } => return None,
        other => format!("{other:?}"),
    })
}

fn show_order(order: &Order) -> String {
    match order {
        Order::Delete(block) => format!("delete blk_{}", block.0),
        Order::Verify(block) => format!("verify blk_{}", block.0),
        Order::Copy(copy) => format!("copy {} to {}", show(copy.block), copy.target.name),
        Order::InitRecovery(init) => format!(
            "init recovery of blk_{} under stamp={}",
            init.block.0, init.recovery.0
        ),
        Order::FinishRecovery(block) => format!("finalize {}", show(*block)),
    }
}

fn new_leader(state: State) -> Leader {
    Leader::new(
        state,
        Config::new(&Settings::default(), root().name, Security::Open),
        1,
    )
}

impl Scenario {
    fn new() -> Self {
        let ownership = Ownership {
            owner: "root".into(),
            group: "supergroup".into(),
        };
        Self {
            leader: new_leader(State::new("cluster".to_owned(), &ownership, 0).unwrap()),
            nodes: BTreeMap::new(),
            writers: BTreeMap::new(),
            output: Vec::new(),
        }
    }

    fn run_command(&mut self, command: &Command) -> Outcome {
        match command.name.as_str() {
            "start" => {
                for id in command.nodes() {
                    let node = self.nodes.entry(id).or_default();
                    if node.rack.is_empty() {
                        node.rack = command.option("rack", "rack1");
                    }
                    self.register(id)?;
                    self.send_full_report(id)?;
                }
            }
            "register" => self.register(command.nodes()[0])?,
            "block_report" => self.send_full_report(command.nodes()[0])?,
            "kill" => {
                for id in command.nodes() {
                    let node = self.nodes.get_mut(&id).unwrap();
                    node.has_restarted = true;
                    node.orders.clear();
                    self.leader.disconnect(node.session.take().unwrap());
                }
            }
            "corrupt" => {
                let id = command.nodes()[0];
                let replica = self.nodes[&id].replicas[&BlockId(command.number("block"))];
                self.store(
                    id,
                    Replica {
                        damaged: true,
                        ..replica
                    },
                )?;
            }
            "obey" => self.obey()?,
            "wait" => self.wait(command.number("seconds"))?,
            "restart_namenode" => {
                let mut state = State::default();
                for record in self.leader.state().records() {
                    state.load(record)?;
                }
                self.leader = new_leader(state);
                for node in self.nodes.values_mut() {
                    node.session = None;
                    node.orders.clear();
                }
            }
            "decommission" => {
                let request = fs::DecommissionRequest {
                    node: command.words[0].clone(),
                    cancel: false,
                };
                admin::decommission(&mut self.leader, &root(), request)?;
            }
            "report" => self.report(),
            _ => self.run_file_command(command)?,
        }
        Ok(())
    }

    fn run_file_command(&mut self, command: &Command) -> Outcome {
        let path = format!("/{}", command.words[0]);
        let holder = command.option("client", "client1");
        let leader = &mut self.leader;
        let user = &root();
        match command.name.as_str() {
            "create" => {
                let request = fs::CreateRequest {
                    path: path.clone(),
                    holder: holder.clone(),
                    replication: command.number("replication") as u32,
                    block_size: 1024,
                    ..Default::default()
                };
                let file = opening::create(leader, user, request)?.id;
                let writer = Writer {
                    lease: fs::Lease { file, holder },
                    block: None,
                    pipeline: Vec::new(),
                };
                self.writers.insert(path, writer);
            }
            "append" => {
                let request = fs::AppendRequest {
                    path: path.clone(),
                    holder: holder.clone(),
                    new_block: false,
                };
                let entry = opening::append(leader, user, request)?;
                let last = &entry.blocks[0];
                let writer = Writer {
                    lease: fs::Lease {
                        file: entry.id,
                        holder,
                    },
                    block: Some(last.block),
                    pipeline: last.nodes.iter().map(|node| node.id).collect(),
                };
                self.writers.insert(path, writer);
            }
            "truncate" => {
                let length = command.number("length");
                opening::truncate(leader, user, fs::TruncateRequest { path, length })?;
            }
            "setrep" => {
                let request = fs::SetAttributesRequest {
                    path,
                    replication: Some(command.number("replication") as u32),
                    ..Default::default()
                };
                changes::set_attributes(leader, user, request)?;
            }
            "delete" => {
                let request = fs::DeleteRequest {
                    path,
                    recursive: false,
                };
                to_the_end(|check| removal::delete(leader, user, &request, check).transpose())?;
            }
            "locate" => self.locate(path)?,
            _ => self.run_writer_command(command, &path)?,
        }
        Ok(())
    }

    fn run_writer_command(&mut self, command: &Command, path: &str) -> Outcome {
        let writer = self.writers.get_mut(path).unwrap();
        let lease = writer.lease.clone();
        let leader = &mut self.leader;
        let user = &root();
        match command.name.as_str() {
            "add_block" => {
                let request = fs::AddBlockRequest {
                    lease,
                    previous: writer.block,
                    ..Default::default()
                };
                let located = writes::add_block(leader, user, request)?;
                writer.block = Some(located.block);
                writer.pipeline = located.nodes.iter().map(|node| node.id).collect();
            }
            "write" => {
                let block = writer.block.as_mut().unwrap();
                block.length += command.number("bytes");
                let mut reached = command.nodes();
                if reached.is_empty() {
                    reached = writer.pipeline.clone();
                }
                for id in reached {
                    let replica = Replica {
                        block: *block,
                        finalized: false,
                        damaged: false,
                    };
                    self.nodes
                        .get_mut(&id)
                        .unwrap()
                        .replicas
                        .insert(block.id, replica);
                }
            }
            "flush" => {
                let last_block_length = writer.block.unwrap().length;
                writes::record_length(
                    leader,
                    user,
                    fs::RecordLengthRequest {
                        lease,
                        last_block_length,
                    },
                )?;
            }
            "recover_pipeline" => {
                let request = fs::NewStampRequest {
                    lease: lease.clone(),
                };
                let block = writer.block.as_mut().unwrap();
                block.stamp = writes::new_stamp(leader, user, request)?.block.stamp;
                writer.pipeline = command.nodes();
                for id in &writer.pipeline {
                    let replica = Replica {
                        block: *block,
                        finalized: false,
                        damaged: false,
                    };
                    self.nodes
                        .get_mut(id)
                        .unwrap()
                        .replicas
                        .insert(block.id, replica);
                }
                let request = fs::UpdatePipelineRequest {
                    lease,
                    block: *block,
                    nodes: command.nodes(),
                };
                writes::update_pipeline(leader, user, request)?;
            }
            "close" => {
                let last = writer.block;
                for id in writer.pipeline.clone() {
                    self.store(
                        id,
                        Replica {
                            block: last.unwrap(),
                            finalized: true,
                            damaged: false,
                        },
                    )?;
                }
                writes::complete(&mut self.leader, user, fs::CompleteRequest { lease, last })?;
            }
            other => return Err(format!("unknown command {other}").into()),
        }
        Ok(())
    }

    fn register(&mut self, id: NodeId) -> Outcome {
        let node = self.nodes.get_mut(&id).unwrap();
        let registration = Registration {
            node: fs::Node {
                id,
                name: name(id),
                rack: format!("/{}", node.rack),
                address: name(id),
            },
            protocol: PROTOCOL_VERSION,
            ..Default::default()
        };
        node.session = Some(self.leader.register(&root(), registration)?);
        Ok(())
    }

    fn send_full_report(&mut self, id: NodeId) -> Outcome {
        let node = &self.nodes[&id];
        let session = node.session.ok_or("the node is not registered")?;
        let mut full_report = heartbeat(node.replicas.values().copied().map(Change::Stored));
        full_report.ends_full_report = true;
        Ok(self.leader.heartbeat(session, full_report)?)
    }

    fn tell(&mut self, id: NodeId, change: Option<Change>) -> Outcome {
        if let Some(session) = self.nodes[&id].session {
            self.leader.heartbeat(session, heartbeat(change))?;
        }
        Ok(())
    }

    fn store(&mut self, id: NodeId, replica: Replica) -> Outcome {
        let node = self.nodes.get_mut(&id).unwrap();
        node.replicas.insert(replica.block.id, replica);
        self.tell(id, Some(Change::Stored(replica)))
    }

    fn node_ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    fn obey(&mut self) -> Outcome {
        for id in self.node_ids() {
            for order in std::mem::take(&mut self.nodes.get_mut(&id).unwrap().orders) {
                self.carry_out(id, order)?;
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, id: NodeId, order: Order) -> Outcome {
        let node = self.nodes.get_mut(&id).unwrap();
        let (holder, block) = match order {
            Order::Verify(_) => return Ok(()),
            Order::Delete(block) => {
                node.replicas.remove(&block);
                self.output
                    .push(format!("{} -> NameNode: deleted blk_{}", name(id), block.0));
                return self.tell(id, Some(Change::Removed(block)));
            }
            Order::InitRecovery(init) => {
                let info = RecoveryInfo {
                    block: init.block,
                    recovery: init.recovery,
                    replica: node.replicas.get(&init.block).copied(),
                    intact: !node.has_restarted,
                    unsure: false,
                };
                let held = info
                    .replica
                    .map_or("nothing".to_owned(), |replica| show(replica.block));
                let remark = if info.intact {
                    ""
                } else {
                    ", and has restarted"
                };
                self.output
                    .push(format!("{} -> NameNode: has {held}{remark}", name(id)));
                return self.tell(id, Some(Change::RecoveryInfo(info)));
            }
            Order::Copy(copy) => (copy.target.id, copy.block),
            Order::FinishRecovery(block) => (id, block),
        };
        self.output.push(format!(
            "{} -> NameNode: finalized {}",
            name(holder),
            show(block)
        ));
        self.store(
            holder,
            Replica {
                block,
                finalized: true,
                damaged: false,
            },
        )
    }

    /// The wall clock stands still, which keeps block ids and stamps small.
    fn wait(&mut self, seconds: u64) -> Outcome {
        for _ in 0..seconds {
            let uptime = self.leader.now().uptime + Duration::from_secs(1);
            self.leader.set_time(Now { wall_ms: 0, uptime });
            for id in self.node_ids() {
                self.tell(id, None)?;
            }
            self.leader.tick();
        }
        Ok(())
    }

    fn locate(&mut self, path: String) -> Outcome {
        let request = fs::LocateRequest {
            path,
            offset: 0,
            length: u64::MAX,
            reader_node: None,
        };
        let entry = reads::locate(&self.leader, &root(), request)?;
        let state = if entry.is_open { "open" } else { "closed" };
        self.output.push(format!("{} bytes, {state}", entry.length));
        for located in entry.blocks {
            let nodes = names(located.nodes.iter().map(|node| node.id));
            let mut line = format!("{} on {nodes}", show(located.block));
            if !located.damaged.is_empty() {
                line += &format!(
                    ", corrupt on {}",
                    names(located.damaged.iter().map(|node| node.id))
                );
            }
            self.output.push(line);
        }
        Ok(())
    }

    fn report(&mut self) {
        let report = to_the_end(|survey| self.leader.survey(survey));
        if let Some(reason) = &report.safe_mode {
            self.output.push(format!("safe mode: {reason}"));
        }
        self.output.push(format!(
            "blocks={} under_replicated={} missing={}",
            report.blocks, report.under_replicated, report.missing
        ));
        for node in &report.nodes {
            self.output.push(format!(
                "{}: {:?}, replicas={}",
                node.node.name,
                node.state(),
                node.replicas
            ));
        }
    }

    fn show_edits_and_orders(&mut self) -> Outcome {
        for edit in self.leader.drain_edits() {
            if let Some(text) = show_edit(&edit) {
                self.output.push(format!("journal: {text}"));
            }
        }
        for (&id, node) in &mut self.nodes {
            let Some(session) = node.session else {
                continue;
            };
            for order in self.leader.take_orders(session, usize::MAX)? {
                let order = order.order.unwrap();
                self.output
                    .push(format!("NameNode -> {}: {}", name(id), show_order(&order)));
                node.orders.push(order);
            }
        }
        Ok(())
    }
}

fn heartbeat(changes: impl IntoIterator<Item = Change>) -> Heartbeat {
    let changes = changes.into_iter().map(|change| datanode::Change {
        change: Some(change),
    });
    Heartbeat {
        space: fs::Space {
            capacity: 1 << 40,
            free: 1 << 40,
            ..Default::default()
        },
        changes: changes.collect(),
        ..Default::default()
    }
}

impl goldenscript::Runner for Scenario {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Outcome<String> {
        if let Err(error) = self.run_command(command) {
            let refusal = error.downcast::<sengi_base::Error>()?;
            self.output
                .push(format!("refused ({:?}): {refusal}", refusal.kind()));
        }
        while self.leader.has_backlog() {
            self.leader.work_off_backlog();
        }
        self.leader.check_invariants();
        self.show_edits_and_orders()?;
        Ok(std::mem::take(&mut self.output).join("\n"))
    }
}

macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            let path = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/", stringify!($name));
            goldenscript::run(&mut Scenario::new(), path).unwrap();
        }
    )*};
}

scenarios!(
    a_datanode_dies_in_mid_write,
    a_writer_dies,
    a_writer_and_its_datanodes_die,
    a_replica_is_corrupt,
    a_datanode_is_decommissioned,
    the_namenode_restarts,
    a_deletion_crosses_a_block_report,
    a_file_is_truncated_and_deleted,
);
