//! A file system in which a snapshot is a copy of the whole tree.

use std::collections::{BTreeMap, BTreeSet};

use sengi_proto::BlockId;

pub const BLOCK_SIZE: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub id: u64,
    pub is_folder: bool,
    pub modified_ms: u64,
    /// The owner's digit of the mode.
    pub owner_bits: u32,
    /// Those of the one named user.
    pub acl_bits: Option<u32>,
    pub xattr: Option<u8>,
    pub replication: u32,
    pub blocks: Vec<(BlockId, Vec<u8>)>,
}

impl Node {
    pub fn length(&self) -> usize {
        self.blocks.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

/// By absolute path.
pub type Tree = BTreeMap<String, Node>;
/// A label, a path, and where a rename leads.
pub type Diff = BTreeSet<(String, String, Option<String>)>;

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub fn is_within(path: &str, top: &str) -> bool {
    path == top || path.starts_with(&format!("{top}/"))
}

#[derive(Default)]
pub struct Model {
    pub tree: Tree,
    /// The files that are being written, each with a block under construction.
    pub open: BTreeSet<u64>,
    /// By their folders and their numbers.
    pub snapshots: BTreeMap<(&'static str, u64), Tree>,
    /// How long each block is by now.
    pub block_lengths: BTreeMap<BlockId, usize>,
}

impl Model {
    pub fn subtree(&self, top: &str) -> Tree {
        let mut copy = self.tree.clone();
        copy.retain(|path, _| is_within(path, top));
        copy
    }

    pub fn node(&mut self, path: &str) -> &mut Node {
        self.tree.get_mut(path).unwrap()
    }

    pub fn insert(&mut self, path: &str, node: Node, now_ms: u64) {
        self.tree.insert(path.to_owned(), node);
        self.node(parent(path)).modified_ms = now_ms;
    }

    pub fn remove(&mut self, top: &str, now_ms: u64) -> Tree {
        let removed = self.subtree(top);
        self.tree.retain(|path, _| !is_within(path, top));
        self.node(parent(top)).modified_ms = now_ms;
        removed
    }

    pub fn rename(&mut self, from: &str, to: &str, now_ms: u64) {
        for (path, node) in self.remove(from, now_ms) {
            self.tree
                .insert(format!("{to}{}", &path[from.len()..]), node);
        }
        self.node(parent(to)).modified_ms = now_ms;
    }

    pub fn captured(&self) -> impl Iterator<Item = &Node> {
        self.snapshots.values().flat_map(Tree::values)
    }

    pub fn live_blocks(&self) -> BTreeSet<BlockId> {
        blocks_of(self.tree.values().chain(self.captured()))
    }

    /// The names and the space that count for a folder's quotas.
    pub fn usage(&self, folder: &str) -> (usize, usize) {
        let mut names = 0;
        let mut space = 0;
        for node in self.subtree(folder).values() {
            let mut length = node.length();
            if self.open.contains(&node.id) {
                length += BLOCK_SIZE - node.blocks.last().unwrap().1.len();
            }
            names += 1;
            space += length * node.replication as usize;
        }

        let present_ids: BTreeSet<u64> = self.tree.values().map(|node| node.id).collect();
        let mut deleted_ids = BTreeSet::new();
        let mut replications = BTreeMap::<BlockId, u32>::new();
        let own = self
            .snapshots
            .iter()
            .filter(|((root, _), _)| *root == folder);
        for node in own.flat_map(|(_, tree)| tree.values()) {
            if !present_ids.contains(&node.id) {
                deleted_ids.insert(node.id);
            }
            for (block, _) in &node.blocks {
                let most = replications.entry(*block).or_default();
                *most = node.replication.max(*most);
            }
        }
        // The replicas that a file wants count where the file is.
        for node in self.tree.values() {
            for (block, _) in &node.blocks {
                replications
                    .entry(*block)
                    .and_modify(|most| *most = most.saturating_sub(node.replication));
            }
        }
        for (block, replication) in replications {
            space += self.block_lengths[&block] * replication as usize;
        }
        (names + deleted_ids.len(), space)
    }
}

fn blocks_of<'a>(nodes: impl Iterator<Item = &'a Node>) -> BTreeSet<BlockId> {
    nodes
        .flat_map(|node| &node.blocks)
        .map(|&(id, _)| id)
        .collect()
}

/// Goes down the earlier tree as HDFS does, into all that is still there in the later.
pub fn diff(root: &str, earlier: &Tree, later: &Tree) -> Diff {
    let later_paths: BTreeMap<u64, &str> = later
        .iter()
        .map(|(path, node)| (node.id, path.as_str()))
        .collect();
    let shown = |path: &str| path[root.len()..].trim_start_matches('/').to_owned();
    let name = |path: &str| path[parent(path).len()..].to_owned();
    let mut found = Diff::new();
    let mut followed = BTreeMap::new();
    // A folder sorts before its entries.
    for (path, node) in earlier {
        if path != root && !followed.contains_key(&earlier[parent(path)].id) {
            continue;
        }
        let Some(&new_path) = later_paths.get(&node.id) else {
            found.insert(("-".to_owned(), shown(path), None));
            continue;
        };
        followed.insert(node.id, path);
        if later[new_path] != *node {
            found.insert(("M".to_owned(), shown(path), None));
        }
        if path != root
            && (earlier[parent(path)].id, name(path))
                != (later[parent(new_path)].id, name(new_path))
        {
            found.insert(("R".to_owned(), shown(path), Some(shown(new_path))));
        }
    }
    for (path, node) in later {
        if !followed.contains_key(&node.id)
            && let Some(folder) = followed.get(&later[parent(path)].id)
        {
            found.insert((
                "+".to_owned(),
                shown(&format!("{folder}{}", name(path))),
                None,
            ));
        }
    }
    found
}
