//! What hlojit promises the process that it runs in.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, mem, thread};

use hlojit::{
    ArrayLiteral, ArrayView, BackendKind, CompileOptions, ElementType, ErrorKind, Executable,
    HloModule, Literal, compile,
};

/// Inexact sums of each kind, large enough to be shared among threads.
const SUMS: &str = "
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = add(a, b)
}
ENTRY main {
  x = f32[701,533] parameter(0)
  zero = f32[] constant(0)
  y = tanh(x)
  all = reduce(y, zero), dimensions={0,1}, to_apply=add
  rows = reduce(y, zero), dimensions={1}, to_apply=add
  columns = reduce(y, zero), dimensions={0}, to_apply=add
  gram = f32[533,533] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  projected = f32[533] dot(rows, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  ROOT result = tuple(all, rows, columns, gram, projected)
}";

fn sums(threads: usize) -> Arc<dyn Executable> {
    compile(HloModule::parse(SUMS).unwrap(), &CompileOptions::new().with_threads(threads)).unwrap()
}

fn run(executable: &dyn Executable) -> Literal {
    let argument = ArrayLiteral::random(ElementType::F32, &[701, 533], 1).unwrap();
    executable.call(&[(&argument).into()]).unwrap().to_literal().unwrap()
}

/// Runs the calling test in a process of its own, since it looks at the whole process.
fn alone(test: impl FnOnce()) {
    const MARK: &str = "HLOJIT_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--include-ignored", "--exact", &name])
        .env(MARK, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("1 passed"), "{report}{printed}");
}

fn mappings() -> Vec<String> {
    fs::read_to_string("/proc/self/maps").unwrap().lines().map(str::to_owned).collect()
}

fn resident_kilobytes() -> usize {
    status_kilobytes("RssAnon:")
}

fn status_kilobytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// The scheduler's letter for each of hlojit's threads.
fn worker_states() -> Vec<char> {
    let stats = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    stats
        .filter(|stat| stat.contains("(hlojit"))
        .filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next())
        .collect()
}

#[test]
fn results_have_the_same_bits_at_any_thread_count_and_on_every_run() {
    let expected = run(&*sums(1));
    for executable in [2, 3, 8].map(sums) {
        (0..3).for_each(|_| assert!(run(&*executable) == expected));
    }
}

#[test]
fn compiling_and_dropping_leaves_memory_and_mappings_flat() {
    alone(|| {
        let cycle = |number: u32| {
            let text = format!(
                "ENTRY main {{ x = u32[] parameter(0)\n c = u32[] constant({number})\n ROOT y = add(x, c) }}"
            );
            let executable =
                compile(HloModule::parse(&text).unwrap(), &CompileOptions::new()).unwrap();
            let result =
                executable.call(&[ArrayView::scalar(&1u32)]).unwrap().to_literal().unwrap();
            assert_eq!(result, ArrayLiteral::scalar(number + 1).into());
        };
        (0..200).for_each(cycle);
        let before = (mappings().len(), resident_kilobytes());
        (200..10_200).for_each(cycle);
        let after = (mappings().len(), resident_kilobytes());
        assert!(
            after.0 <= before.0 + 4 && after.1 <= before.1 + 300,
            "{before:?} grew to {after:?}"
        );
    });
}

#[test]
fn no_page_is_writable_and_executable_at_once() {
    let both = || mappings().into_iter().find(|line| line.contains(" rwx"));
    let compiler = thread::spawn(|| (0..20).map(|_| sums(2)).collect::<Vec<_>>());
    while !compiler.is_finished() {
        assert_eq!(both(), None);
        thread::yield_now();
    }
    let _executables = compiler.join().unwrap();
    assert_eq!(both(), None);
}

#[test]
fn a_ban_on_executable_pages_is_a_quiet_error_that_leaks_nothing() {
    alone(|| {
        forbid_executable_pages();
        let module =
            HloModule::parse("ENTRY e { x = f32[] parameter(0) ROOT y = negate(x) }").unwrap();
        let options = CompileOptions::new().with_threads(1);
        let refuse = || {
            let error = compile(module.clone(), &options).unwrap_err();
            // A panic, which prints, would have become an internal error.
            assert_eq!(error.kind(), ErrorKind::Unimplemented, "{error}");
            assert!(error.message().contains("refuses executable memory"), "{error}");
        };
        refuse();
        let before = status_kilobytes("VmSize:");
        (0..200).for_each(|_| refuse());
        assert!(status_kilobytes("VmSize:") < before + 400);
        assert!(compile(module, &options.with_backend(BackendKind::Interpreter)).is_ok());
    });
}

/// Makes this thread's `mprotect` fail for `PROT_EXEC`, as systemd's `MemoryDenyWriteExecute` does.
fn forbid_executable_pages() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, seccomp_data};

    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let protection = mem::offset_of!(seccomp_data, args) + 2 * size_of::<u64>();
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, mem::offset_of!(seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, protection as u32, 0),
        step(BPF_JMP | BPF_JSET, libc::PROT_EXEC as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program has the stated length, and the kernel copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
    }
}

/// Caps the address space at what the process has now and so many bytes more.
fn leave_room(bytes: usize) {
    let cap = (status_kilobytes("VmSize:") * 1024 + bytes) as u64;
    let limit = libc::rlimit { rlim_cur: cap, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

/// Transforms so many points, and keeps one frequency.
fn run_fft(length: usize, options: &CompileOptions) -> hlojit::Result<Literal> {
    let text = format!(
        "ENTRY e {{ x = c64[] parameter(0)  signal = c64[{length}] broadcast(x), dimensions={{}}
           spectrum = c64[{length}] fft(signal), fft_type=FFT, fft_length={{{length}}}
           ROOT first = c64[1] slice(spectrum), slice={{[0:1]}} }}"
    );
    let executable = compile(HloModule::parse(&text)?, &options.clone().with_threads(1))?;
    executable.call(&[(&ArrayLiteral::zeros(ElementType::C64, &[])?).into()])?.to_literal()
}

#[test]
fn an_fft_whose_tables_do_not_fit_is_an_error() {
    alone(|| {
        leave_room(200 << 20);
        for backend in [BackendKind::Jit, BackendKind::Interpreter] {
            let options = CompileOptions::new().with_backend(backend);
            // The two primes take Bluestein's algorithm, and the arrays of the second would fit.
            for length in [50_000_000, 50_000_017, 4_000_037] {
                let error = run_fft(length, &options).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
                assert!(error.message().contains("cannot allocate"), "{error}");
                let error =
                    run_fft(length, &options.clone().with_memory_limit(100 << 20)).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
                assert!(
                    error.message().contains("for FFT tables, but the memory limit"),
                    "{error}"
                );
            }
            assert!(run_fft(1009, &options.with_memory_limit(1 << 20)).is_ok());
        }
    });
}

#[test]
fn one_thread_starts_no_worker_and_idle_workers_sleep() {
    alone(|| {
        run(&*sums(1));
        assert_eq!(worker_states(), []);
        let executable = sums(3);
        run(&*executable);
        let all_sleep = |_| {
            thread::sleep(Duration::from_millis(10));
            worker_states() == ['S'; 2]
        };
        assert!((0..3000).any(all_sleep), "{:?}", worker_states());
    });
}

#[test]
fn the_thread_count_follows_the_affinity_mask() {
    alone(|| {
        // SAFETY: a zeroed set is empty, and its size is passed with it.
        let status = unsafe {
            let mut only_this: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut only_this);
            libc::sched_setaffinity(0, size_of_val(&only_this), &only_this)
        };
        assert_eq!((status, CompileOptions::new().threads()), (0, 1));
    });
}

/// The quota is read from files, which this test replaces with its own in a private mount namespace.
#[test]
#[ignore = "needs the right to mount a file system"]
fn the_thread_count_follows_the_cpu_quota() {
    alone(|| {
        let (none, data) = (c"none".as_ptr(), std::ptr::null());
        // SAFETY: the strings are terminated. Nothing is mounted unless the namespace is private.
        unsafe {
            assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0);
            assert_eq!(
                libc::mount(none, c"/".as_ptr(), none, libc::MS_REC | libc::MS_PRIVATE, data),
                0
            );
            assert_eq!(
                libc::mount(none, c"/sys/fs/cgroup".as_ptr(), c"tmpfs".as_ptr(), 0, data),
                0
            );
        }
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        for group in groups.lines().filter_map(|line| line.rsplit(':').next()) {
            // One processor's worth of time, in the files of both versions of the interface.
            for (folder, file, text) in [
                ("", "cgroup.controllers", "cpu"),
                ("", "cpu.max", "100000 100000"),
                ("/cpu", "cpu.cfs_quota_us", "100000"),
                ("/cpu", "cpu.cfs_period_us", "100000"),
            ] {
                let folder = format!("/sys/fs/cgroup{folder}{group}");
                fs::create_dir_all(&folder).unwrap();
                fs::write(format!("{folder}/{file}"), text).unwrap();
            }
        }
        assert_eq!(CompileOptions::new().threads(), 1);
    });
}

#[test]
fn a_forked_child_still_executes_and_compiles() {
    alone(|| {
        let executable = sums(3);
        let expected = run(&*executable);
        // SAFETY: the other threads are idle, and the child leaves through `_exit` alone.
        let status = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(120);
                let agrees = || run(&*executable) == expected && run(&*sums(3)) == expected;
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(agrees));
                libc::_exit(i32::from(!outcome.unwrap_or(false)));
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);
    });
}
