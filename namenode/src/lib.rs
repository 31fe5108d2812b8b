//! The NameNode: the directory tree, each file's blocks, and where their replicas are.

mod checkpointer;
pub mod core;
mod groups;
mod grpc;
mod hadoop;
mod monitoring;
mod namespace;
mod server;
mod storage;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_base::lock::FolderLock;
use sengi_base::settings::{self, Configure};
use sengi_server::daemon::{self, Daemon};
use sengi_server::listener::Server;

use crate::checkpointer::Checkpointer;
use crate::core::Core;
use crate::namespace::Ownership;
use crate::server::{Guarded, NameNode};
use crate::storage::{Folder, Journal};

/// The namespace and its stored forms, for running the core without a daemon.
pub mod stored {
    pub use crate::namespace::{Namespace, Ownership};
    pub use crate::storage::checkpoint::{
        read_from as read_checkpoint, write_to as write_checkpoint,
    };
    pub use crate::storage::segment::{Batch, header as journal_header, replay_bytes};
}

/// Makes the command for a process that calls [`build_checkpoint`] with the given edit.
pub type CheckpointCommand = Box<dyn Fn(u64) -> Command>;

/// Serves until the process is told to stop. An empty folder starts a new file system. `web` shares the port.
pub fn run(
    Daemon {
        listener,
        address,
        folder,
        settings,
    }: Daemon,
    web: axum::Router,
    checkpoint: CheckpointCommand,
) -> Result<()> {
    let _lock = FolderLock::acquire(&folder)?;
    sengi_net::security::keep_private(&folder)?;
    let (folder, superuser) = (Folder(folder), sengi_base::linux::account_name());
    let root = Ownership {
        owner: superuser.as_str().into(),
        group: settings.get(&settings::SUPERGROUP).into(),
    };
    let (namespace, writer, checkpointed) = folder.open(&root)?;
    listener
        .trusted
        .exclude(namespace.guard().members.iter().copied());
    let last_edit = namespace.header().edit;
    tracing::info!(
        address,
        inodes = namespace.tree().len(),
        last_edit,
        "the NameNode is up"
    );
    let namenode = Arc::new(NameNode {
        journal: Journal::start(
            folder.clone(),
            writer,
            last_edit,
            checkpointed,
            settings.get(&settings::CHECKPOINT_EDITS),
        ),
        checkpointer: Checkpointer::new(checkpointed),
        folder,
        groups: groups::Groups::default(),
        heartbeat_interval: sengi_base::clock::heartbeat_interval(
            settings.get(&settings::NODE_TIMEOUT),
        ),
        trusted: listener.trusted.clone(),
        backlog: Default::default(),
        storage: Default::default(),
        guarded: Mutex::new(Guarded {
            core: Core::new(namespace, settings, superuser, fastrand::u64(..)),
            clock: Default::default(),
            bells: Default::default(),
        }),
    });
    daemon::run(async {
        tokio::spawn(namenode.clone().work_off_backlog_for_ever());
        let checkpoints = namenode.checkpointer.run(&namenode.journal, checkpoint);
        let server = Server::new(web.merge(grpc::routes(namenode.clone())))
            .hadoop(namenode.clone())
            .serve(listener);
        tokio::try_join!(checkpoints, server, namenode.tick_for_ever()).map(drop)
    })
}

/// Builds a checkpoint in the folder of a running NameNode, which has sealed its journal after `edit`.
pub fn build_checkpoint(folder: &Path, edit: u64) -> Result<()> {
    Folder(folder.to_owned()).build_checkpoint(edit)
}

/// Puts a backup into the folder of a stopped NameNode. Returns where the folder's old files went, if it had any.
pub fn restore(folder: &Path, backup: &Path) -> Result<Option<PathBuf>> {
    let _lock = FolderLock::acquire(folder)?;
    Folder(folder.to_owned()).restore(backup)
}
