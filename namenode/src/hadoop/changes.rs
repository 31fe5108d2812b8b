//! Hadoop's calls that change names and attributes.

use sengi_base::Result;
use sengi_proto::fs::{self, Done, SetAttributesRequest};
use sengi_proto::hadoop::{self, Flag, Number, PathAndNumber};
use sengi_server::hadoop::{
    DELETE_FAILURES, RENAME_FAILURES, REPLICATION_FAILURES, false_on, wanting_a_file,
};

use crate::core::{Core, SubtreeCheck, User};

pub fn make_directories(
    core: &mut Core,
    user: &User,
    request: hadoop::MkdirsRequest,
) -> Result<Flag> {
    let hadoop::MkdirsRequest {
        path,
        masked,
        create_parent,
    } = request;
    let exists = !create_parent
        && core
            .stat(user, fs::StatRequest { path: path.clone() })?
            .entry
            .is_some();
    core.make_directory(
        user,
        fs::MakeDirectoryRequest {
            path,
            mode: masked.mode,
            parents: create_parent || exists,
        },
    )?;
    Ok(Flag { value: true })
}

pub fn rename(
    core: &mut Core,
    user: &User,
    hadoop::RenameRequest { from, to, .. }: hadoop::RenameRequest,
) -> Result<Flag> {
    let outcome = core.rename(
        user,
        fs::RenameRequest {
            from,
            to,
            overwrite: false,
            into_folder: true,
        },
    );
    Ok(Flag {
        value: false_on(RENAME_FAILURES, outcome)?,
    })
}

pub fn rename_strictly(
    core: &mut Core,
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
        return core.move_to_trash(user, &fs::MoveToTrashRequest { rename }, check);
    }
    core.rename(user, rename).map(Some)
}

pub fn delete(
    core: &mut Core,
    user: &User,
    request: &hadoop::DeleteRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Flag>> {
    let request = fs::DeleteRequest {
        path: request.path.clone(),
        recursive: request.recursive,
    };
    let Some(outcome) = core.delete(user, &request, check).transpose() else {
        return Ok(None);
    };
    Ok(Some(Flag {
        value: false_on(DELETE_FAILURES, outcome)?,
    }))
}

pub fn concat(
    core: &mut Core,
    user: &User,
    hadoop::ConcatRequest { target, sources }: hadoop::ConcatRequest,
) -> Result<Done> {
    core.concat(user, fs::ConcatRequest { target, sources })
}

pub fn truncate(
    core: &mut Core,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<Flag> {
    Ok(Flag {
        value: core
            .truncate(
                user,
                fs::TruncateRequest {
                    path,
                    length: number,
                },
            )
            .map_err(wanting_a_file)?
            .closed,
    })
}

pub fn set_permission(
    core: &mut Core,
    user: &User,
    request: hadoop::SetPermissionRequest,
) -> Result<Done> {
    core.set_attributes(
        user,
        SetAttributesRequest {
            path: request.path,
            mode: Some(request.permission.mode),
            ..Default::default()
        },
    )
}

pub fn set_owner(
    core: &mut Core,
    user: &User,
    hadoop::SetOwnerRequest { path, owner, group }: hadoop::SetOwnerRequest,
) -> Result<Done> {
    core.set_attributes(
        user,
        SetAttributesRequest {
            path,
            owner,
            group,
            ..Default::default()
        },
    )
}

pub fn set_times(core: &mut Core, user: &User, request: hadoop::SetTimesRequest) -> Result<Done> {
    let (modified_ms, accessed_ms) = (
        request.modified.try_into().ok(),
        request.accessed.try_into().ok(),
    );
    core.set_attributes(
        user,
        SetAttributesRequest {
            path: request.path,
            modified_ms,
            accessed_ms,
            ..Default::default()
        },
    )
}

pub fn set_replication(
    core: &mut Core,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<Flag> {
    let replication = Some(number.try_into().unwrap_or(u32::MAX));
    let outcome = core.set_attributes(
        user,
        SetAttributesRequest {
            path,
            replication,
            ..Default::default()
        },
    );
    Ok(Flag {
        value: false_on(REPLICATION_FAILURES, outcome)?,
    })
}

pub fn safe_mode(core: &mut Core, user: &User, action: Number) -> Result<Flag> {
    const ENTER: u64 = 2;
    const GET: u64 = 3;
    if action.value != GET {
        core.set_safe_mode(
            user,
            fs::SetSafeModeRequest {
                on: action.value == ENTER,
            },
        )?;
    }
    Ok(Flag {
        value: core
            .describe(user, fs::DescribeRequest {})?
            .safe_mode
            .is_some(),
    })
}

pub fn report_bad_blocks(
    core: &mut Core,
    user: &User,
    request: hadoop::BadBlocksRequest,
) -> Result<Done> {
    for located in request.blocks {
        for holder in located.locations {
            core.report_damage(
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
