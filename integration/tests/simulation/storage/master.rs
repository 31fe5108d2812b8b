//! The NameNode: its core, and its journal in the real format on a disk that tears what is not synced.

use sengi_base::CallId;
use sengi_base::settings::Configure;
use sengi_base::{ErrorKind, Result, Settings, error, stored};
use sengi_namenode::core::{Core, User};
use sengi_namenode::stored::{
    Batch, Namespace, Ownership, journal_header, read_checkpoint, replay_bytes, write_checkpoint,
};

use super::Storage;
use crate::world::MASTER;

const SALT: u32 = 7;
const PATIENCE_MS: u64 = 8000;

pub fn superuser(call: Option<CallId>) -> User {
    User {
        name: "operator".to_owned(),
        groups: Default::default(),
        call,
    }
}

pub struct Master {
    pub core: Core,
    started_ms: u64,
    checkpoint: Vec<u8>,
    journal: Vec<u8>,
    unsynced: Vec<u8>,
    unwritten: Vec<u8>,
    durable_edit: u64,
}

fn new_core(namespace: Namespace, seed: u64) -> Core {
    let mut settings = Settings::default();
    let assignments = [
        "sengi.node.timeout=4s",
        "sengi.lease.soft-limit=5s",
        "dfs.namenode.lease-hard-limit-sec=10s",
    ];
    assignments
        .iter()
        .for_each(|assignment| settings.assign(assignment).unwrap());
    Core::new(namespace, settings, superuser(None).name, seed)
}

impl Master {
    pub fn new() -> Self {
        let namespace = Namespace::new(
            "simulated".to_owned(),
            &Ownership {
                owner: "operator".into(),
                group: "all".into(),
            },
            0,
        )
        .unwrap();
        let (mut checkpoint, unsynced, unwritten) = Default::default();
        write_checkpoint(&mut checkpoint, &namespace).unwrap();
        Self {
            core: new_core(namespace, 0),
            started_ms: 0,
            checkpoint,
            journal: journal_header(SALT),
            unsynced,
            unwritten,
            durable_edit: 0,
        }
    }
}

impl Storage {
    pub fn boot_master(&self) {
        let (master, world) = (&mut *self.master.borrow_mut(), &self.world);
        let mut torn = std::mem::take(&mut master.unsynced);
        torn.chunks_mut(32)
            .filter(|_| world.below(8) == 0)
            .for_each(|sector| sector.fill(0));
        master.journal.extend(torn);
        let mut namespace =
            read_checkpoint(&master.checkpoint[..], master.checkpoint.len() as u64).unwrap();
        master.journal.truncate(
            replay_bytes(&master.journal, &mut namespace)
                .unwrap()
                .offset as usize,
        );
        assert!(
            namespace.header().edit >= master.durable_edit,
            "a synced edit is lost"
        );
        if world.below(2) == 0 {
            (master.checkpoint, master.journal) = (Vec::new(), journal_header(SALT));
            write_checkpoint(&mut master.checkpoint, &namespace).unwrap();
            namespace =
                read_checkpoint(&master.checkpoint[..], master.checkpoint.len() as u64).unwrap();
        }
        (master.durable_edit, master.started_ms, master.unwritten) =
            (namespace.header().edit, world.now(), Vec::new());
        master.core = new_core(namespace, world.below(u64::MAX));
        world.spawn(Some(MASTER), self.clone().keep_journal());
    }

    async fn keep_journal(self) {
        for turn in 0u64.. {
            self.world.sleep(10).await;
            let edit = self.step(|core| {
                (
                    turn.is_multiple_of(15).then(|| core.tick()),
                    core.last_edit(),
                )
                    .1
            });
            let body = std::mem::take(&mut self.master.borrow_mut().unwritten);
            if !body.is_empty() {
                let first_edit = self.master.borrow().durable_edit + 1;
                self.master.borrow_mut().unsynced = Batch {
                    first_edit,
                    body: &body,
                }
                .encode(SALT);
                self.world.delay().await;
                let master = &mut *self.master.borrow_mut();
                master.journal.append(&mut master.unsynced);
                master.durable_edit = edit;
            }
        }
    }

    pub fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        let Master {
            core,
            started_ms,
            unwritten,
            ..
        } = &mut *self.master.borrow_mut();
        core.set_time(self.world.clock_since(*started_ms));
        let result = step(core);
        for edit in core.drain_edits() {
            self.world.note(|| format!("{edit:?}"));
            stored::encode_into(unwritten, &edit);
        }
        core.take_ordered_nodes();
        result
    }

    /// One message to the NameNode in the given life, and its answer, unless either is lost.
    pub async fn exchange<T>(
        &self,
        from: usize,
        life: u64,
        step: impl FnOnce(&mut Core) -> T,
    ) -> Option<T> {
        let is_same = || self.world.life(MASTER) == life;
        (self.world.travel(from, MASTER).await && is_same()).then_some(())?;
        let (result, edit) = self.step(|core| (step(core), core.last_edit()));
        while is_same() && self.master.borrow().durable_edit < edit {
            self.world.sleep(5).await;
        }
        (is_same() && self.world.travel(MASTER, from).await).then_some(result)
    }

    /// A client's call, with its retries. A try may also arrive again, late.
    pub async fn call<R: Clone + 'static, T: 'static>(
        &self,
        from: usize,
        handler: fn(&mut Core, &User, R) -> Result<T>,
        request: R,
    ) -> Result<T> {
        let (user, started) = (
            superuser(Some(CallId(self.world.random().u128(..).to_le_bytes()))),
            self.world.now(),
        );
        while self.world.now() < started + PATIENCE_MS {
            let life = self.world.life(MASTER);
            if self.world.mishap(25) {
                let (this, user, request) = (self.clone(), user.clone(), request.clone());
                self.world.spawn(None, async move {
                    this.world.delay().await;
                    this.exchange(from, life, |core| handler(core, &user, request))
                        .await;
                });
            }
            match self
                .exchange(from, life, |core| handler(core, &user, request.clone()))
                .await
            {
                Some(Err(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::Unavailable | ErrorKind::SafeMode | ErrorKind::Recovering
                    ) => {}
                Some(answer) => return answer,
                None => {}
            }
            self.world.sleep(100).await;
        }
        Err(error!(Unavailable, "the NameNode does not answer"))
    }
}
