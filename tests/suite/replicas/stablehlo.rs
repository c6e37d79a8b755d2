//! Collectives that are read from StableHLO's text and bytecode.

use super::*;

const FORMS: [&[u8]; 3] = [
    include_bytes!("../../formats/collectives.mlir"),
    include_bytes!("../../formats/collectives_oldest.mlirbc"),
    include_bytes!("../../formats/collectives_newest.mlirbc"),
];

#[test]
fn every_form_gives_what_the_specification_says() {
    let x = |device: usize| [1, 2, 3, 4].map(|element| element + 10 * device as i32);
    let sum =
        |devices: &[usize]| [0, 1, 2, 3].map(|i| devices.iter().map(|&d| x(d)[i]).sum::<i32>());
    let expected = |device: usize| {
        let (replica, partition) = (device / 2, device % 2);
        let ([first, second], [left, right]) =
            ([partition, partition + 2].map(x), [2 * replica, 2 * replica + 1].map(x));
        Literal::Tuple(vec![
            array(&[2, 2], &sum(if device == 2 { &[2] } else { &[0, 1, 3] })),
            array(&[2, 2], &sum(&[partition, partition + 2]).map(i64::from)),
            array(&[2, 4], &[&second[..2], &first[..2], &second[2..], &first[2..]].concat()),
            array(&[1, 2], &sum(&[device, 3 - device])[2 * replica..][..2]),
            array(&[4, 1], &[left, right].map(|m| [m[partition], m[partition + 2]]).concat()),
            array(&[2, 2], &if replica == 1 { first } else { [0; 4] }),
            array(&[2, 2], &right),
            array(&[], &[replica as u32]),
            array(&[], &[partition as u32]),
        ])
    };
    let arguments = [0, 1, 2, 3].map(|device| array(&[2, 2], &x(device)));
    for (bytes, options) in FORMS.iter().flat_map(|bytes| options().map(move |o| (bytes, o))) {
        let (runner, module) = (HloRunner::new(options), HloModule::from_bytes(bytes, "").unwrap());
        let outputs = run(&runner, module, &arguments, &ReplicatedOptions::new()).unwrap();
        let results = Vec::from_iter(outputs.into_iter().map(|output| output.result));
        assert_eq!(results, [0, 1, 2, 3].map(expected));
    }
}
