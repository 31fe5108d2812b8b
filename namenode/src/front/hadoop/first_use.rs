//! Making a user's home folder, or `/tmp`, when one of Hadoop's clients first looks into it.

use prost::Message;
use sengi_net::rpc::Caller;
use sengi_proto::fs::MakeDirectoryRequest;
use sengi_proto::hadoop::Text;
use sengi_server::audit;
use sengi_server::hadoop::standard_folder_above;

use crate::fs::changes;
use crate::server::NameNode;
use crate::state::ROOT;

/// Takes the request of a `getFileInfo`, which is answered whatever happens here.
pub async fn make_standard_folder(namenode: &NameNode, caller: &Caller, request: &[u8]) {
    let Ok(path) = Text::decode_length_delimited(request) else {
        return;
    };
    let Some(folder) = standard_folder_above(&path.value, &caller.user) else {
        return;
    };
    let exists = namenode.step(|leader| {
        let mut names = folder.split('/').skip(1);
        let tree = leader.state().tree();
        names
            .try_fold(ROOT, |above, name| tree.child(above, name))
            .is_some()
    });
    if exists.unwrap_or(true) {
        return;
    }
    let request = MakeDirectoryRequest {
        path: folder,
        mode: 0o755 & !namenode.config().umask,
        unmasked_mode: None,
        parents: true,
    };
    let reads_only = false;
    let mut audit_entry = audit::Entry::new(caller, &request, reads_only);
    let made = namenode.serve(caller.clone(), |leader, user| {
        changes::make_directory(leader, user, request)
    });
    audit_entry.finish(made.await.as_ref().err());
}
