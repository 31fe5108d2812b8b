//! What operators ask for: safe mode, decommissioning and the removal of orphans.

use sengi_base::settings::Configure;
use sengi_base::{Result, fail};
use sengi_proto::BlockId;
use sengi_proto::fs::{self, Done};

use super::nodes::DataNode;
use super::{Core, Survey, User};
use crate::namespace::Edit;

impl Core {
    pub fn describe(&mut self, _: &User, _: fs::DescribeRequest) -> Result<fs::Cluster> {
        let connected = self.nodes.iter().filter(|node| self.is_responsive(node));
        Ok(fs::Cluster {
            id: self.cluster_id().to_owned(),
            settings: self.settings.values().clone(),
            jobtracker: self
                .namespace
                .live_jobs()
                .lease
                .as_ref()
                .map(|lease| lease.address.clone()),
            safe_mode: self.safe_mode(),
            safe_mode_is_passing: self.safe_mode_is_passing(),
            connected_nodes: connected.map(|node| node.info.name.clone()).collect(),
        })
    }

    pub(super) fn staying_nodes(&self) -> impl Iterator<Item = &DataNode> + Clone {
        self.nodes
            .iter()
            .filter(|node| self.is_responsive(node) && !self.is_draining(node))
    }

    pub fn set_safe_mode(&mut self, user: &User, request: fs::SetSafeModeRequest) -> Result<Done> {
        self.check_superuser(user)?;
        if !request.on
            && let Some(reason) = &self.behind
        {
            fail!(InvalidInput, "the NameNode must stay read-only: {reason}");
        }
        self.manual_safe_mode = request.on;
        if let Some(startup) = self.startup.as_mut().filter(|_| !request.on) {
            startup.uncovered.clear();
        }
        Ok(Done {})
    }

    pub fn decommission(&mut self, user: &User, request: fs::DecommissionRequest) -> Result<Done> {
        self.check_superuser(user)?;
        self.at_most_once(user, |core| core.set_draining(&request))
    }

    fn set_draining(&mut self, request: &fs::DecommissionRequest) -> Result<()> {
        let name = request.node.as_str();
        let is_registered = self.nodes.iter().any(|node| node.info.name == name);
        if !is_registered && !self.namespace.header().draining.contains(name) {
            fail!(
                NotFound,
                "no DataNode is called {name}; `sengi admin report` lists them"
            );
        }
        if !request.cancel && self.staying_nodes().all(|node| node.info.name == name) {
            fail!(
                InvalidInput,
                "{name} cannot be decommissioned: no other DataNode could take its blocks"
            );
        }
        self.commit(Edit::SetDraining {
            node: name.into(),
            draining: !request.cancel,
        });
        self.review_all();
        self.repair();
        Ok(())
    }

    pub fn delete_orphans(
        &mut self,
        user: &User,
        _: &fs::DeleteOrphansRequest,
        survey: &mut Survey,
    ) -> Result<Option<fs::Count>> {
        self.check_superuser(user)?;
        let Some(orphans) = self.count_orphans(survey) else {
            return Ok(None);
        };
        self.at_most_once(user, |core| {
            let below = BlockId(core.next_serial());
            core.commit(Edit::DisownOrphans { below });
            core.backlog.disowned.extend(core.nodes.take_orphans());
            core.work_off_backlog();
            Ok(())
        })?;
        Ok(Some(fs::Count { value: orphans }))
    }
}
