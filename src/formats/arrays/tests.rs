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
    let array = &from_bytes(&npy("'<V1'", "False", "(2,)", &[0xff, 0x01])).unwrap()[0];
    assert_eq!(array.element_type(), None);
    assert_eq!(array.bytes_as(ElementType::F8E5M2).unwrap(), [0xff, 0x01]);
    assert_eq!(array.bytes_as(ElementType::S4).unwrap(), [0x0f, 0x01]);
    assert_eq!(array.bytes_as(ElementType::U8).unwrap_err().message(), "cannot read raw8[2] as u8");
}

#[test]
fn a_float_of_one_byte_is_e5m2_alone() {
    let array = &from_bytes(&npy("'<f1'", "False", "(1,)", &[0x3c])).unwrap()[0];
    assert_eq!(array.to_literal(ElementType::F8E5M2).unwrap().real_at(0), Some(1.0));
    for &other in ElementType::ALL.iter().filter(|&&ty| ty != ElementType::F8E5M2) {
        let error = array.bytes_as(other).unwrap_err();
        assert_eq!(error.message(), format!("cannot read f8e5m2[1] as {other}"));
    }
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn an_entry_of_another_type_fails_only_when_it_is_used() {
    let many_fields = format!("[{}]", "('field', '<f4'), ".repeat(1000));
    let entries = [
        ("text", npy("'<U2'", "False", "()", &[0; 8]), "strings"),
        ("tree", npy("'|O'", "False", "()", b"a pickle"), "Python objects"),
        ("day", npy("'<M8[D]'", "False", "(1,)", &[0; 8]), "dates"),
        ("row", npy("[('a', '<f4')]", "False", "()", &[0; 4]), "records"),
        ("wide", npy(&many_fields, "False", "(0,)", &[]), "records"),
        ("long", npy("'<f16'", "False", "()", &[0; 16]), "`<f16`"),
        ("note", b"hi".to_vec(), "not a NumPy array"),
        ("x", npy("'|u1'", "False", "()", &[7]), ""),
    ];
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes, _) in &entries {
        archive
            .start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
            .unwrap();
        std::io::Write::write_all(&mut archive, bytes).unwrap();
    }
    let arrays = from_bytes(archive.finish().unwrap().get_ref()).unwrap();
    assert_eq!(arrays[7].bytes_as(ElementType::U8).unwrap(), [7]);
    for (array, (name, _, words)) in arrays[..7].iter().zip(&entries) {
        let message = array.bytes_as(ElementType::U8).unwrap_err().to_string();
        assert!(message.contains(&format!("`{name}`")) && message.contains(words), "{message}");
    }

    let header = r#"{"__metadata__":{"step":3},"format":"pt",
        "text":{"dtype":"STRING","shape":[1],"data_offsets":[0,2]},
        "packed":{"dtype":"F4","shape":[2],"data_offsets":[2,3]},
        "x":{"dtype":"U8","shape":[],"data_offsets":[3,4]}}"#;
    let arrays = from_bytes(&safetensors(header, b"hi\0\x07")).unwrap();
    let listed = "[format: unreadable, text: unreadable, packed: unreadable, x: u8[]]";
    assert_eq!(format!("{arrays:?}"), listed);
    assert_eq!(arrays[3].bytes_as(ElementType::U8).unwrap(), [7]);
    assert!(arrays[1].bytes_as(ElementType::U8).unwrap_err().message().contains("STRING"));
}

#[test]
fn safetensors_are_written_as_their_own_library_reads_them() {
    let types = ElementType::ALL.iter().filter(|&&ty| Format::Safetensors.check(&[ty]).is_ok());
    let values =
        Vec::from_iter(types.map(|&ty| (ty.to_string(), ArrayLiteral::scalar_from_f64(ty, 1.0))));
    let named = Vec::from_iter(values.iter().map(|(name, value)| (name.as_str(), value)));
    let mut file = Cursor::new(Vec::new());
    Format::Safetensors.write(&mut file, &named).unwrap();
    let file = file.into_inner();
    let (theirs, ours) =
        (::safetensors::SafeTensors::deserialize(&file).unwrap(), from_bytes(&file).unwrap());
    assert_eq!(ours.len(), 19);
    for (name, value) in named {
        assert_eq!(theirs.tensor(name).unwrap().data(), value.bytes());
        let array = ours.iter().find(|array| array.name() == Some(name)).unwrap();
        assert_eq!(&array.to_literal(value.element_type()).unwrap(), value);
    }
    assert!((0..file.len()).step_by(7).all(|length| from_bytes(&file[..length]).is_err()));
}

#[test]
fn damaged_safetensors_are_refused() {
    for (shape, offsets, words) in [
        ("[2]", "[0,1]", "takes 2 bytes"),
        ("[1]", "[1,2]", "does not follow"),
        ("[3]", "[0,3]", "cut short in `x`"),
        ("[1]", "[0,1]", "take 1 of its 2 bytes"),
        ("[-1]", "[0,2]", "`x`: malformed"),
    ] {
        let header =
            format!(r#"{{"x":{{"dtype":"U8","shape":{shape},"data_offsets":{offsets}}}}}"#);
        let error = from_bytes(&safetensors(&header, &[0, 0])).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn a_writer_that_fills_up_at_any_point_gives_its_own_error() {
    let array = ArrayLiteral::scalar(1u8);
    for format in [Format::Npy, Format::Npz, Format::Safetensors] {
        let mut whole = Cursor::new(Vec::new());
        format.write(&mut whole, &[("x", &array)]).unwrap();
        for room in 0..whole.get_ref().len() {
            let error = format.write(Cursor::new(&mut vec![0; room][..]), &[("x", &array)]);
            assert_eq!(error.unwrap_err().message(), "failed to write whole buffer");
        }
    }
}

#[test]
fn an_index_gives_the_entries_of_its_shards() {
    let folder = tempfile::tempdir().unwrap();
    let [one, two] = [1u8, 2].map(ArrayLiteral::scalar);
    for (name, arrays) in
        [("1.st", [("a", &one), ("b", &one)]), ("2.st", [("b", &two), ("c", &two)])]
    {
        Format::Safetensors
            .write(File::create(folder.path().join(name)).unwrap(), &arrays)
            .unwrap();
    }
    let path = folder.path().join("model.safetensors.index.json");
    let load = |index: &[u8]| {
        std::fs::write(&path, index).unwrap();
        read(&path)
    };
    let index = r#"{"metadata": {}, "weight_map": {"b": "./2.st", "a": "1.st"}}"#;
    let marked = format!("\u{feff}\r\n{index}\r\n");
    let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for index in [index.as_bytes(), marked.as_bytes(), &wide] {
        let arrays = load(index).unwrap();
        let values = arrays.iter().map(|a| (a.name(), a.bytes_as(ElementType::U8).unwrap()[0]));
        assert_eq!(Vec::from_iter(values), [(Some("a"), 1), (Some("b"), 2)]);
    }
    for (from, to, words) in [
        ("1.st", "3.st", "the shard 3.st: "),
        ("1.st", "2.st", "the shard 2.st: it has no entry `a`"),
        ("1.st", "../1.st", "leaves the index's folder"),
        ("1.st", "/1.st", "leaves the index's folder"),
        ("1.st", "model.safetensors.index.json", "not a .safetensors file"),
        ("\"1.st\"", "1", "the shard of `a`"),
        ("weight_map", "vocabulary", "no `weight_map`"),
        ("}}", "}", "malformed JSON"),
    ] {
        let error = load(index.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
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
