//! Which of a local cluster's masters are active.

use std::time::Duration;

use sengi_base::Result;
use sengi_proto::fs::DescribeRequest;

use super::layout::{Layout, Role};

/// Long enough to get past a master that is paused.
const ANSWER_LIMIT: Duration = Duration::from_millis(900);

/// The addresses of the active daemons. There are none during an election.
#[derive(Default)]
pub struct Active {
    pub namenode: Option<String>,
    pub jobtracker: Option<String>,
}

impl Active {
    /// A cluster with one master is not asked.
    pub fn find(layout: &Layout) -> Self {
        if layout.masters() == 1 {
            return Self::default();
        }
        Self::ask(layout).unwrap_or_default()
    }

    fn ask(layout: &Layout) -> Result<Self> {
        let namenode = layout.connect()?;
        let jobtracker = namenode
            .call_once(DescribeRequest {}, ANSWER_LIMIT)?
            .jobtracker;
        Ok(Self {
            namenode: namenode.addresses().into_iter().next(),
            jobtracker,
        })
    }

    /// The best one address to give a client.
    pub fn namenode_or_any(&self, layout: &Layout) -> String {
        let running = layout
            .with_role(Role::NameNode)
            .find(|member| layout.pid_of(member).is_some());
        let any = || layout.address(running.unwrap_or(layout.namenode_member()));
        self.namenode.clone().unwrap_or_else(any)
    }
}
