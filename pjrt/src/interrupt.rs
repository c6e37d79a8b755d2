//! Lets Ctrl-C stop the run that Python's main thread is in.
//!
//! Python's own handler of SIGINT only notes the signal, and raises `KeyboardInterrupt` at the next
//! bytecode. Ours goes in front of it, and also cancels a token that the main thread's runs share.
//! A run therefore pays no system call, and waits for no other thread.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use hlojit::CancellationToken;

/// Its `pthread_t`, or 0 while nothing is watched.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);

/// The handler may read these two at any time, so what they point to is never freed.
static TOKEN: AtomicPtr<CancellationToken> = AtomicPtr::new(ptr::null_mut());
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

/// `PyOS_InterruptOccurred`: whether Python has yet to raise for a signal, which it then forgets.
type TakePending = extern "C" fn() -> c_int;

static TAKE_PENDING: OnceLock<TakePending> = OnceLock::new();

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Goes in front of the present handler of SIGINT, which must lead to `KeyboardInterrupt`.
#[unsafe(no_mangle)]
pub extern "C" fn hlojit_watch_interrupts(main_thread: usize, take_pending: TakePending) {
    TAKE_PENDING.get_or_init(|| {
        renew_token();
        take_pending
    });
    MAIN_THREAD.store(main_thread, SeqCst);
    let ours = on_signal as Handler as usize;
    // SAFETY: all zeros are a valid `sigaction`, and the handler only does what a handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &mut action);
        if [libc::SIG_DFL, libc::SIG_IGN, ours].contains(&action.sa_sigaction) {
            return;
        }
        let is_same = |known: &libc::sigaction| known.sa_sigaction == action.sa_sigaction;
        if !DISPLACED.load(SeqCst).as_ref().is_some_and(is_same) {
            DISPLACED.store(Box::into_raw(Box::new(action)), SeqCst);
        }
        action.sa_sigaction = ours;
        action.sa_flags |= libc::SA_SIGINFO;
        libc::sigaction(libc::SIGINT, &action, ptr::null_mut());
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: it was set before this handler was, and its flags give its function's type.
    unsafe {
        let displaced = &*DISPLACED.load(SeqCst);
        if displaced.sa_flags & libc::SA_SIGINFO == 0 {
            mem::transmute::<usize, extern "C" fn(c_int)>(displaced.sa_sigaction)(signal);
        } else {
            mem::transmute::<usize, Handler>(displaced.sa_sigaction)(signal, info, context);
        }
    }
    if let Some(token) = current_token() {
        token.cancel();
    }
}

fn current_token() -> Option<&'static CancellationToken> {
    // SAFETY: the pointer is null, or to a token that is never freed.
    unsafe { TOKEN.load(SeqCst).as_ref() }
}

fn renew_token() {
    TOKEN.store(Box::into_raw(Box::default()), SeqCst);
}

fn is_main_thread() -> bool {
    // SAFETY: the call has no requirements.
    MAIN_THREAD.load(SeqCst) == unsafe { libc::pthread_self() } as usize
}

/// The token for a run that starts on this thread, if Ctrl-C can stop it.
pub fn token_for_run() -> Option<&'static CancellationToken> {
    let token = current_token().filter(|_| is_main_thread())?;
    if token.is_cancelled() {
        renew_token();
        // A signal that came while JAX prepared this call must still stop it.
        if TAKE_PENDING.get().is_some_and(|take_pending| take_pending() != 0) {
            raise();
        }
    }
    current_token()
}

/// Whether the run on this thread is being stopped.
pub fn is_requested() -> bool {
    is_main_thread() && current_token().is_some_and(CancellationToken::is_cancelled)
}

/// Makes sure that Python raises `KeyboardInterrupt` when the call returns, though a callback may
/// have used up the signal.
pub fn raise() {
    // SAFETY: the call has no requirements.
    unsafe { libc::raise(libc::SIGINT) };
}
