//! Tests of the transport between threads.

use super::*;

/// Runs `body` on each device, which then leaves.
fn on_each<T: Send>(count: usize, body: impl Fn(&SharedMemory, usize) -> T + Sync) -> Vec<T> {
    let transport = SharedMemory::new(0..count);
    let run = |device| {
        let result = body(&transport, device);
        transport.leave(device);
        result
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|device| scope.spawn(move || run(device))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn gather(
    transport: &SharedMemory,
    device: usize,
    group: &[usize],
    operation: u64,
    value: usize,
) -> Result<Vec<usize>, Aborted> {
    let mut values = vec![0usize; group.len()];
    let places = values.as_mut_ptr();
    let exchange = Exchange {
        operation,
        bytes: size_of::<usize>(),
        targets: group,
        sources: group,
        outgoing: &|_| (&raw const value).cast(),
        incoming: &|position| places.wrapping_add(position).cast(),
    };
    // SAFETY: there is a place for each source.
    unsafe { transport.exchange(device, &exchange)? };
    Ok(values)
}

#[test]
fn many_devices_keep_in_step() {
    let everyone: Vec<_> = (0..12).rev().collect();
    on_each(12, |transport, device| {
        for round in 0..200 {
            let pair = [device & !1, device | 1];
            let group = if round % 3 == 0 { &pair[..] } else { &everyone };
            let expected = group.iter().map(|peer| peer * round).collect();
            assert_eq!(gather(transport, device, group, 0, device * round), Ok(expected));
        }
    });
}

#[test]
fn an_abort_reaches_every_device_with_its_first_cause() {
    let results = on_each(4, |transport, device| {
        if device == 2 {
            transport.abort(Aborted("first".into()));
            transport.abort(Aborted("second".into()));
        }
        gather(transport, device, &[0, 1, 2, 3], 0, 0)
    });
    assert_eq!(results, vec![Err(Aborted("first".into())); 4]);
}

#[test]
fn devices_that_diverge_fail_and_do_not_hang() {
    let assert_all_fail = |results: &[Result<Vec<usize>, Aborted>], cause: &str| {
        assert!(results.iter().all(|result| result.as_ref().is_err_and(|e| e.0.contains(cause))));
    };
    let different = on_each(2, |t, device| gather(t, device, &[0, 1], device as u64, 0));
    assert_all_fail(&different, "different collectives");
    let cycle = on_each(3, |t, device| gather(t, device, &[device, (device + 1) % 3], 0, 0));
    assert_all_fail(&cycle, "never reach");
    let absent = on_each(2, |t, device| gather(t, device, &[0, 1][device..], 0, 0));
    assert_all_fail(&absent[..1], "never reach");
}
