//! What each master does with its [`Log`](super::log::Log): it follows, stands for election or leads.

use std::cell::Cell;
use std::rc::Rc;

use sengi_base::Result;
use sengi_proto::log::entry::Payload;

use super::Storage;
use super::master::Master;
use crate::world::MASTERS;

const TURN_MS: u64 = 10;
const HEARTBEAT_MS: u64 = 200;
const ELECTION_MS: u64 = 1000;
const MAJORITY_LIMIT_MS: u64 = 3000;

impl Storage {
    pub async fn follow_or_lead(self, host: usize) {
        loop {
            self.world.sleep(100 + self.world.below(300)).await;
            let is_unheard = self.world.now() >= self.master(host).heard_ms + ELECTION_MS;
            if !is_unheard && !self.world.mishap(150) {
                continue;
            }
            if let Some(term) = self.stand(host).await {
                self.lead(host, term).await;
                self.step(host, |core| core.depose());
                self.master(host).heard_ms = self.world.now();
            }
        }
    }

    /// Has another master stand, though it hears the leader.
    pub fn unseat(&self, leader: usize) {
        for host in MASTERS.into_iter().filter(|&host| host != leader) {
            self.master(host).heard_ms = 0;
        }
    }

    /// Returns the term, if one other master gives its vote.
    async fn stand(&self, host: usize) -> Option<u64> {
        let others = MASTERS.into_iter().filter(|&other| other != host);
        let voter = self.world.random().choice(others.collect::<Vec<_>>())?;
        // Raft's pre-vote: a master that is cut off does not run its term up.
        if !self.world.can_reach(host, voter) {
            return None;
        }
        let term = self.master(host).log.term() + 1;
        self.on_disk(host, |master| master.log.enter_term(term))?;
        let last = self.master(host).log.last();
        if !self.world.travel(host, voter).await {
            return None;
        }
        let is_granted = self.on_disk(voter, |master| {
            let own = master.log.last();
            let is_new = self.follow(master, term)?;
            Ok(is_new && (last.term, last.index) >= (own.term, own.index))
        })?;
        let has_won = is_granted && self.world.travel(voter, host).await;
        (has_won && self.master(host).log.term() == term).then_some(term)
    }

    /// Returns whether the term is a later one.
    fn follow(&self, master: &mut Master, term: u64) -> Result<bool> {
        let is_new = term > master.log.term();
        if is_new {
            master.core.depose();
            master.log.enter_term(term)?;
        }
        Ok(is_new)
    }

    async fn lead(&self, host: usize, term: u64) -> Option<()> {
        self.world
            .note(|| format!("host {host} leads in term {term}"));
        let first = self.on_disk(host, |master| master.log.add(None))?;
        self.reach_majority(host, term).await?;
        self.apply_up_to(host, first);
        assert!(self.step(host, |core| core.promote(term)));
        let generation = self.master(host).core.generation();

        let mut last_sent_ms = 0;
        while self.master(host).core.generation() == generation {
            let Some((round, batch)) = self.step(host, |core| core.begin_round()) else {
                if self.world.now() >= last_sent_ms + HEARTBEAT_MS {
                    last_sent_ms = self.world.now();
                    self.send_to_all(host, term);
                }
                self.world.sleep(TURN_MS).await;
                continue;
            };
            if batch.count > 0 {
                self.on_disk(host, |master| master.log.add(Some(Payload::Batch(batch))))?;
            }
            let last = self.master(host).log.last().index;
            last_sent_ms = self.world.now();
            self.reach_majority(host, term).await?;
            self.apply_up_to(host, last);
            self.master(host).finished = (generation, round);
        }
        None
    }

    /// Returns once a follower has taken the whole log in this term, unless the term is over.
    async fn reach_majority(&self, host: usize, term: u64) -> Option<()> {
        let started = self.world.now();
        let mut answers = Vec::new();
        for turn in 0u64.. {
            if self.master(host).log.term() != term
                || self.world.now() > started + MAJORITY_LIMIT_MS
            {
                return None;
            }
            if answers.iter().any(|answer: &Rc<Cell<bool>>| answer.get()) {
                break;
            }
            if turn.is_multiple_of(HEARTBEAT_MS / TURN_MS) {
                answers.push(self.send_to_all(host, term));
            }
            self.world.sleep(TURN_MS).await;
        }
        Some(())
    }

    /// The flag is set when one follower's acceptance has come back.
    fn send_to_all(&self, host: usize, term: u64) -> Rc<Cell<bool>> {
        let is_accepted = Rc::new(Cell::new(false));
        for follower in MASTERS.into_iter().filter(|&other| other != host) {
            let this = self.clone();
            let is_accepted = is_accepted.clone();
            self.world.spawn(None, async move {
                if this.send(host, follower, term).await.is_some() {
                    is_accepted.set(true);
                }
            });
        }
        is_accepted
    }

    async fn send(&self, host: usize, follower: usize, term: u64) -> Option<()> {
        let lives = [host, follower].map(|host| self.world.life(host));
        let is_same = || [host, follower].map(|host| self.world.life(host)) == lives;
        if !self.world.can_reach(host, follower) || self.master(host).log.term() != term {
            return None;
        }
        let theirs = self.master(follower).applied();
        let committed = self.master(host).applied();
        let append = self.master(host).log.prepare_append(theirs);
        if !self.world.travel(host, follower).await || self.world.life(follower) != lives[1] {
            return None;
        }

        let their_term = self.master(follower).log.term();
        if their_term > append.term {
            if self.world.travel(follower, host).await && is_same() {
                self.on_disk(host, |master| self.follow(master, their_term));
            }
            return None;
        }
        let matched = self.on_disk(follower, |master| {
            self.follow(master, term)?;
            master.heard_ms = self.world.now();
            if let Some(committed) = master.log.install(&append, master.applied())? {
                master.core.load(committed);
            }
            master.log.take(append)
        })?;
        self.apply_up_to(follower, committed.min(matched));
        (self.world.travel(follower, host).await && is_same()).then_some(())
    }
}
