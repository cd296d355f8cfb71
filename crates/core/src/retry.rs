//! Trying again after a transient fault.

use std::time::Duration;

use crate::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Tries again, after ever longer pauses, while the fault is transient.
pub fn with_retries<T>(retries: u8, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut pause = FIRST_PAUSE;
    for _ in 0..retries {
        match attempt() {
            Err(error) if error.is_transient() => {
                tracing::info!(%error, ?pause, "trying again");
                std::thread::sleep(pause);
            }
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    attempt().map_err(Error::out_of_retries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_transient_fault_is_tried_again_and_by_one_loop() {
        let tries = |fault: fn() -> Error| {
            let mut count = 0;
            let mut attempt = || {
                count += 1;
                Err::<(), _>(fault())
            };
            let error = with_retries(1, || with_retries(1, &mut attempt)).unwrap_err();
            (count, error.is_outage())
        };
        assert_eq!(tries(|| Error::failed("down").transient()), (2, true));
        assert_eq!(tries(|| Error::failed("wrong")), (1, false));
    }
}
