//! Who may read the warehouse. Nobody else may read a file that is made from it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::fs::{Mode, XattrFlags, getxattr, setxattr};

use crate::error::{OrFail, Result};

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const MAY_READ: u32 = 0o444;
const ACCESS_LIST: &str = "system.posix_acl_access";

#[derive(Clone, Copy)]
pub enum Readers {
    Everyone,
    /// The owner, and the group with this id.
    Group(u32),
    Owner,
}

impl Readers {
    /// A file that does not exist keeps nobody out.
    pub fn of(file: &Path) -> Self {
        match file.metadata() {
            Ok(found) if found.mode() & MAY_READ & (GROUP | OTHERS) == 0 => Self::Owner,
            Ok(found) if found.mode() & MAY_READ & OTHERS == 0 => Self::Group(found.gid()),
            _ => Self::Everyone,
        }
    }

    /// The bits of a mode that would let others in.
    fn denied(self) -> u32 {
        match self {
            Self::Everyone => 0,
            Self::Group(_) => OTHERS,
            Self::Owner => GROUP | OTHERS,
        }
    }

    /// Shuts all others out of a file or a folder.
    pub fn confine(self, path: &Path) -> Result<()> {
        if matches!(self, Self::Everyone) {
            return Ok(());
        }
        let doing = format!("cannot keep {} as private as the warehouse", path.display());
        let found = path.metadata().or_fail(&doing)?;
        let denied = match self {
            Self::Group(group) if found.gid() != group && chown(path, None, Some(group)).is_err() => GROUP | OTHERS,
            _ => self.denied(),
        };
        if found.mode() & denied == 0 {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(found.mode() & !denied)).or_fail(doing)
    }

    /// The same for every file that this process makes from now on. Only that reaches those of DuckDB and Spark.
    pub fn confine_process(self) {
        let before = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(before | Mode::from_bits_truncate(self.denied() as _));
    }
}

/// Gives a file the owner, the group and the permissions of the one that it is to replace.
pub fn inherit(file: &Path, replaced: &Path) -> Result<()> {
    let doing = format!("cannot copy the permissions of {}", replaced.display());
    let model = replaced.metadata().or_fail(&doing)?;
    // Only root may give a file away.
    let _ = chown(file, Some(model.uid()), Some(model.gid()));
    fs::set_permissions(file, model.permissions()).or_fail(&doing)?;
    let mut list = [0; 4096];
    if let Ok(length) = getxattr(replaced, ACCESS_LIST, &mut list[..]) {
        setxattr(file, ACCESS_LIST, &list[..length], XattrFlags::empty()).or_fail(doing)?;
    }
    Readers::of(replaced).confine(file)
}
