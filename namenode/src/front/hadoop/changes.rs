//! Hadoop's calls that change names and attributes.

use sengi_base::{Result, fail};
use sengi_proto::acls::ChangeAclRequest;
use sengi_proto::fs::{self, Done, SetAttributesRequest};
use sengi_proto::hadoop::{self, Flag, Number, PathAndNumber};
use sengi_server::hadoop::{
    DELETE_FAILURES, RENAME_FAILURES, REPLICATION_FAILURES, false_on, wanting_a_file,
};

use crate::admin;
use crate::fs::removal::{self, SubtreeCheck};
use crate::fs::{acls, changes, opening, reads};
use crate::leader::Leader;
use crate::permissions::User;

pub fn make_directories(
    leader: &mut Leader,
    user: &User,
    request: hadoop::MkdirsRequest,
) -> Result<Flag> {
    let hadoop::MkdirsRequest {
        path,
        masked,
        create_parent,
        unmasked,
    } = request;
    let exists = !create_parent
        && reads::stat(leader, user, fs::StatRequest { path: path.clone() })?
            .entry
            .is_some();
    let request = fs::MakeDirectoryRequest {
        path,
        mode: masked.bits(),
        unmasked_mode: unmasked.map(hadoop::Permission::bits),
        parents: create_parent || exists,
    };
    changes::make_directory(leader, user, request)?;
    Ok(Flag { value: true })
}

pub fn rename(
    leader: &mut Leader,
    user: &User,
    hadoop::RenameRequest { from, to, .. }: hadoop::RenameRequest,
) -> Result<Flag> {
    let request = fs::RenameRequest {
        from,
        to,
        overwrite: false,
        into_folder: true,
    };
    let outcome = changes::rename(leader, user, request);
    let value = false_on(RENAME_FAILURES, outcome)?;
    Ok(Flag { value })
}

pub fn rename_strictly(
    leader: &mut Leader,
    user: &User,
    request: &hadoop::RenameRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Done>> {
    let rename = fs::RenameRequest {
        from: request.from.clone(),
        to: request.to.clone(),
        overwrite: request.overwrite(),
        into_folder: false,
    };
    if request.move_to_trash() {
        return changes::move_to_trash(leader, user, &fs::MoveToTrashRequest { rename }, check);
    }
    changes::rename(leader, user, rename).map(Some)
}

pub fn delete(
    leader: &mut Leader,
    user: &User,
    request: &hadoop::DeleteRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Flag>> {
    let request = fs::DeleteRequest {
        path: request.path.clone(),
        recursive: request.recursive,
    };
    let Some(outcome) = removal::delete(leader, user, &request, check).transpose() else {
        return Ok(None);
    };
    Ok(Some(Flag {
        value: false_on(DELETE_FAILURES, outcome)?,
    }))
}

pub fn concat(
    leader: &mut Leader,
    user: &User,
    hadoop::ConcatRequest { target, sources }: hadoop::ConcatRequest,
) -> Result<Done> {
    changes::concat(leader, user, fs::ConcatRequest { target, sources }).map_err(wanting_a_file)
}

pub fn truncate(
    leader: &mut Leader,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<Flag> {
    if i64::try_from(number).is_err() {
        fail!(
            InvalidInput,
            "Cannot truncate to a negative file size: {}.",
            number as i64
        );
    }
    let request = fs::TruncateRequest {
        path,
        length: number,
    };
    let value = opening::truncate(leader, user, request)
        .map_err(wanting_a_file)?
        .closed;
    Ok(Flag { value })
}

pub fn set_permission(
    leader: &mut Leader,
    user: &User,
    request: hadoop::SetPermissionRequest,
) -> Result<Done> {
    let request = SetAttributesRequest {
        path: request.path,
        mode: Some(request.permission.bits()),
        ..Default::default()
    };
    changes::set_attributes(leader, user, request)
}

pub fn set_owner(
    leader: &mut Leader,
    user: &User,
    hadoop::SetOwnerRequest { path, owner, group }: hadoop::SetOwnerRequest,
) -> Result<Done> {
    // Go's client sends an empty name for one that is to stay.
    let owner = owner.filter(|name| !name.is_empty());
    let group = group.filter(|name| !name.is_empty());
    let request = SetAttributesRequest {
        path,
        owner,
        group,
        ..Default::default()
    };
    changes::set_attributes(leader, user, request)
}

pub fn set_times(
    leader: &mut Leader,
    user: &User,
    request: hadoop::SetTimesRequest,
) -> Result<Done> {
    // A negative time is to stay as it is.
    let modified_ms = request.modified.try_into().ok();
    let accessed_ms = request.accessed.try_into().ok();
    let request = SetAttributesRequest {
        path: request.path,
        modified_ms,
        accessed_ms,
        ..Default::default()
    };
    changes::set_attributes(leader, user, request)
}

pub fn set_replication(
    leader: &mut Leader,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<Flag> {
    let replication = Some(number.try_into().unwrap_or(u32::MAX));
    let request = SetAttributesRequest {
        path,
        replication,
        ..Default::default()
    };
    let outcome = changes::set_attributes(leader, user, request);
    let value = false_on(REPLICATION_FAILURES, outcome)?;
    Ok(Flag { value })
}

/// Hadoop has a method for each kind of change.
pub fn acl<const CHANGE: i32>(
    leader: &mut Leader,
    user: &User,
    mut request: ChangeAclRequest,
) -> Result<Done> {
    request.change = Some(CHANGE);
    acls::change_acl(leader, user, request)
}

pub fn safe_mode(leader: &mut Leader, user: &User, action: Number) -> Result<Flag> {
    const ENTER: u64 = 2;
    const GET: u64 = 3;
    if action.value != GET {
        admin::set_safe_mode(
            leader,
            user,
            fs::SetSafeModeRequest {
                on: action.value == ENTER,
            },
        )?;
    }
    let value = admin::describe(leader, user, fs::DescribeRequest {})?
        .safe_mode
        .is_some();
    Ok(Flag { value })
}

pub fn report_bad_blocks(
    leader: &mut Leader,
    user: &User,
    request: hadoop::BadBlocksRequest,
) -> Result<Done> {
    for located in request.blocks {
        for holder in located.locations {
            admin::report_damage(
                leader,
                user,
                fs::ReportDamageRequest {
                    block: located.block.block().id,
                    node: holder.id.node(),
                },
            )?;
        }
    }
    Ok(Done {})
}
