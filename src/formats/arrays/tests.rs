//! Tests of array files.

use std::io::Cursor;

use super::*;

fn npy(descriptor: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descriptor}, 'fortran_order': {fortran_order}, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn npz(arrays: &[&ArrayLiteral]) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    write_npz(&mut file, arrays).unwrap();
    file.into_inner()
}

#[test]
fn every_type_survives_an_archive() {
    let values = ElementType::ALL.iter().map(|&ty| ArrayLiteral::scalar_from_f64(ty, 1.0));
    let values: Vec<_> = values.chain(ArrayLiteral::zeros(ElementType::F32, &[3, 0])).collect();
    let arrays = from_bytes(&npz(&Vec::from_iter(&values))).unwrap();
    assert_eq!(arrays.len(), values.len());
    for (index, (array, value)) in arrays.iter().zip(&values).enumerate() {
        assert_eq!(array.name(), Some(&*format!("arr_{index}")));
        assert_eq!(&array.to_literal(value.element_type()).unwrap(), value);
    }
}

#[test]
fn fortran_order_and_big_endian_are_undone() {
    let data: Vec<u8> = [1u16, 4, 2, 5, 3, 6].iter().flat_map(|x| x.to_be_bytes()).collect();
    let array = &from_bytes(&npy("'>u2'", "True", "(2, 3)", &data)).unwrap()[0];
    let elements: &[u16] = bytemuck::cast_slice(array.bytes_as(ElementType::U16).unwrap());
    assert_eq!((array.name(), elements), (None, &[1, 2, 3, 4, 5, 6][..]));
    assert!(array.bytes_as(ElementType::Bf16).is_err());
}

#[test]
fn a_raw_array_is_any_type_that_numpy_lacks() {
    let array = &from_bytes(&npy("'<f1'", "False", "(2,)", &[0xff, 0x01])).unwrap()[0];
    assert_eq!(array.element_type(), None);
    assert_eq!(array.bytes_as(ElementType::F8E5M2).unwrap(), [0xff, 0x01]);
    assert_eq!(array.bytes_as(ElementType::S4).unwrap(), [0x0f, 0x01]);
    assert_eq!(array.bytes_as(ElementType::U8).unwrap_err().message(), "cannot read raw8[2] as u8");
}

#[test]
fn mapped_safetensors_are_in_stored_order_and_aligned() {
    let header = r#"{"b":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},
        "a":{"dtype":"F32","shape":[],"data_offsets":[1,5]}}"#;
    let length = (header.len() as u64).to_le_bytes();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [&length[..], header.as_bytes(), &[7], &1.5f32.to_le_bytes()].concat())
        .unwrap();
    // SAFETY: nothing else knows the file.
    for arrays in [unsafe { map(&file) }.unwrap(), read(&file).unwrap()] {
        assert_eq!(format!("{arrays:?}"), "[b: pred[1], a: f32[]]");
        assert_eq!(arrays[0].bytes_as(ElementType::Pred).unwrap(), [1]);
        assert_eq!(
            bytemuck::cast_slice::<_, f32>(arrays[1].bytes_as(ElementType::F32).unwrap()),
            [1.5]
        );
    }
}

#[test]
fn hostile_files_are_refused() {
    let refusal = |bytes: &[u8]| from_bytes(bytes).unwrap_err().to_string();
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(&npy("'<f4'", "False", "(1000000000000,)", &[])).contains("holds 0"));
    assert!(
        refusal(&npy("'<f4'", "False", "(99999999999, 99999999999)", &[])).contains("too large")
    );
    assert!(refusal(&npy("'|O'", "False", "()", &[])).contains("`|O`"));
    assert!(refusal(&npy(&"[".repeat(5000), "False", "()", &[])).contains("records"));
    let archive = npz(&[&ArrayLiteral::from_slice(&[2], &[0x5au8, 0x5a]).unwrap()]);
    assert!((0..archive.len()).all(|length| from_bytes(&archive[..length]).is_err()));
    let mut damaged = archive.clone();
    damaged[archive.windows(3).position(|bytes| bytes == b"\nZZ").unwrap() + 1] = 0;
    assert!(refusal(&damaged).contains("checksum"));
}
