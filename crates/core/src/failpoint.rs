//! Named places at which a test can crash or hold a debug build. A release build has none.
//!
//! `ANNALS_FAILPOINT=name` aborts there. `name:wait` says so on stderr, and goes on once stdin is closed.
//! `name:panic` panics.

pub fn at(name: &str) {
    if !cfg!(debug_assertions) {
        return;
    }
    match std::env::var("ANNALS_FAILPOINT").unwrap_or_default().strip_prefix(name) {
        Some("") => std::process::abort(),
        Some(":wait") => {
            eprintln!("waiting at {name}");
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        }
        Some(":panic") => unreachable!("the failpoint {name}"),
        _ => {}
    }
}

/// The same where a test can have a step fail, with `name:fail`.
pub fn fail(name: &str) -> crate::error::Result<()> {
    match cfg!(debug_assertions) && std::env::var("ANNALS_FAILPOINT").is_ok_and(|set| set == format!("{name}:fail")) {
        true => Err(crate::error::Error::failed(format!("the failpoint {name}"))),
        false => Ok(()),
    }
}
