//! What stands for `interrupt.rs` on Windows, where no handler can go in front of Python's. Ctrl-C takes
//! effect there when the call returns.

use hlojit::CancellationToken;

pub fn token_for_run() -> Option<&'static CancellationToken> {
    None
}

pub fn is_requested() -> bool {
    false
}

pub fn raise() {}
