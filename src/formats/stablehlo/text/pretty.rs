//! Parses the pretty forms of operations into their generic ones.

use super::{Declared, Parser, WORD};
use crate::error::Result;
use crate::formats::stablehlo::ir::{Argument, Attribute, Attributes, Operation, Region, Type};
use crate::shape::Shape;

/// The attribute that an operation's `key = value` stands for.
fn attribute_name<'a>(operation: &str, key: &'a str) -> &'a str {
    match (operation, key) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("broadcast", "sizes") => "broadcast_sizes",
        ("transpose", "dims") => "permutation",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "dims") => "dimensions",
        (_, "dim") => "dimension",
        (_, "sizes") => "slice_sizes",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => key,
    }
}

fn integer_list<'a>(values: impl IntoIterator<Item = i64>) -> Attribute<'a> {
    Attribute::Array(values.into_iter().map(Attribute::integer).collect())
}

impl<'a> Parser<'a> {
    pub(super) fn pretty(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        match operation.name {
            "module" => self.module(operation),
            "func" => self.function(operation),
            "while" => self.while_loop(operation),
            "reduce" => self.reduce(operation),
            "chlo.scan" => self.scan(operation),
            "constant" | "chlo.constant" => self.constant(operation),
            "sdy.mesh" => {
                operation.attributes.0.push(("sym_name", self.string_or_symbol()?));
                self.scanner.expect(b'=')?;
                operation.attributes.0.push(("mesh", self.mesh()?));
                self.optional_attributes(operation)
            }
            "sdy.manual_computation" => self.manual_computation(operation),
            _ => self.ordinary(operation),
        }
    }

    /// Operands and attributes in any order, then a dictionary and a signature.
    fn ordinary(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        let is_return = operation.name == "return";
        let mut words = ["comparison_direction", "compare_type"].into_iter();
        loop {
            match self.scanner.peek() {
                b'%' => operation.operands.push(self.operand()?),
                b'(' if { self.scanner }.eat_str("({") => {
                    operation.regions = self.list(b"()", |parser| parser.region(&[]))?;
                }
                b'(' if self.scanner.eat_str("()") && operation.name == "optimization_barrier" => {
                    return Ok(());
                }
                byte @ (b',' | b'(' | b')') => drop(self.scanner.eat(byte)),
                b':' | b'{' => break,
                _ if is_return => return Ok(()),
                b'@' | b'"' => {
                    let key = match operation.name {
                        "custom_call" => "call_target_name",
                        "composite" => "name",
                        _ => "callee",
                    };
                    operation.attributes.0.push((key, self.string_or_symbol()?));
                }
                b'[' if operation.name == "dot_general" => {
                    operation.operands.extend(self.list(b"[]", Self::operand)?);
                }
                b'[' if operation.name == "slice" => self.slice_ranges(operation)?,
                b'[' => {
                    let index = self.attribute()?.integers().and_then(|list| list.first().copied());
                    operation
                        .attributes
                        .0
                        .extend(index.map(|index| ("index", Attribute::integer(index))));
                }
                b'<' if matches!(operation.name, "sdy.sharding_constraint" | "sdy.reshard") => {
                    operation.attributes.0.push(("sharding", self.sharding()?));
                }
                b'<' => self.skip_angles()?,
                _ => match self.scanner.word(&WORD) {
                    "" => return Err(self.scanner.expected("an operand, an attribute or `:`")),
                    key if self.scanner.eat(b'=') => self.keyed(operation, key)?,
                    word => operation
                        .attributes
                        .0
                        .extend(words.next().map(|key| (key, Attribute::word(word)))),
                },
            }
        }
        self.optional_attributes(operation)?;
        if is_return && operation.operands.is_empty() { Ok(()) } else { self.signature(operation) }
    }

    /// What follows `key =`.
    fn keyed(&mut self, operation: &mut Operation<'a>, key: &'a str) -> Result<()> {
        let all = &mut operation.attributes.0;
        match key {
            "batching_dims" | "contracting_dims" => {
                let [left, right] = match key {
                    "batching_dims" => ["lhs_batching_dimensions", "rhs_batching_dimensions"],
                    _ => ["lhs_contracting_dimensions", "rhs_contracting_dimensions"],
                };
                all.push((left, self.attribute()?));
                self.scanner.expect(b'x')?;
                all.push((right, self.attribute()?));
            }
            "dim_numbers" => all.extend(self.convolution_dimensions()?.0),
            "window" => {
                let fields = self.entries(b"{}")?.0.into_iter();
                all.extend(fields.map(|(key, value)| (attribute_name(operation.name, key), value)));
            }
            "format" => {
                for (letter, key) in [(b'e', "exponent_bits"), (b'm', "mantissa_bits")] {
                    self.scanner.expect(letter)?;
                    all.push((key, Attribute::integer(self.scanner.integer::<u32>()?)));
                }
            }
            _ => all.push((attribute_name(operation.name, key), self.attribute_in(false)?)),
        }
        Ok(())
    }

    fn slice_ranges(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        let ranges: Vec<[i64; 3]> = self.scanner.list(b"[]", |scanner| {
            let start = scanner.integer::<i64>()?;
            scanner.expect(b':')?;
            Ok([start, scanner.integer()?, if scanner.eat(b':') { scanner.integer()? } else { 1 }])
        })?;
        for (part, key) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            operation
                .attributes
                .0
                .push((key, integer_list(ranges.iter().map(|range| range[part]))));
        }
        Ok(())
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
    pub(super) fn convolution_dimensions(&mut self) -> Result<Attributes<'a>> {
        let sides = [
            (
                "",
                [("b", "input_batch_dimension"), ("f", "input_feature_dimension")],
                "input_spatial_dimensions",
            ),
            (
                "x",
                [("i", "kernel_input_feature_dimension"), ("o", "kernel_output_feature_dimension")],
                "kernel_spatial_dimensions",
            ),
            (
                "->",
                [("b", "output_batch_dimension"), ("f", "output_feature_dimension")],
                "output_spatial_dimensions",
            ),
        ];
        let mut numbers = Vec::new();
        for (separator, lettered, spatial) in sides {
            self.scanner.expect_str(separator)?;
            let labels: Vec<_> = self.scanner.list(b"[]", |scanner| Ok(scanner.word(&WORD)))?;
            let place = |label: &str| {
                labels.iter().position(|&known| known == label).map(|place| place as i64)
            };
            numbers.extend(
                lettered
                    .iter()
                    .filter_map(|&(label, key)| Some((key, Attribute::integer(place(label)?)))),
            );
            let digits = (0..crate::shape::MAX_RANK).map_while(|digit| place(&digit.to_string()));
            numbers.push((spatial, integer_list(digits)));
        }
        Ok(Attributes(numbers))
    }

    fn constant(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        self.optional_attributes(operation)?;
        let value = self.attribute()?;
        if let Attribute::Dense(dense) = &value {
            operation.result_types.push(Type::Known(Shape::Array(dense.shape.clone())));
        }
        operation.attributes.0.push(("value", value));
        Ok(())
    }

    fn keyword_attributes(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        if self.scanner.eat_keyword("attributes", &WORD) {
            self.optional_attributes(operation)
        } else {
            Ok(())
        }
    }

    fn module(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        if self.scanner.peek() == b'@' {
            operation.attributes.0.push(("sym_name", self.string_or_symbol()?));
        }
        self.keyword_attributes(operation)?;
        operation.regions.push(self.region(&[])?);
        Ok(())
    }

    fn function(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        let visibility = self.scanner.word(&WORD);
        let name = self.string_or_symbol()?;
        let arguments = self.list(b"()", Self::argument)?;
        let mut results = Vec::new();
        if self.scanner.eat_str("->") {
            if self.scanner.peek() == b'(' {
                results = self.list(b"()", |parser| {
                    parser.parse_type()?;
                    if parser.scanner.peek() == b'{' {
                        parser.attribute()
                    } else {
                        Ok(Attribute::Other)
                    }
                })?;
            } else {
                self.parse_type()?;
            }
        }
        operation.attributes.0.extend([
            ("sym_name", name),
            ("sym_visibility", Attribute::word(visibility)),
            (
                "arg_attrs",
                Attribute::Array(arguments.iter().map(|a| a.attributes.clone()).collect()),
            ),
            ("res_attrs", Attribute::Array(results.into())),
        ]);
        self.keyword_attributes(operation)?;
        operation.regions.push(self.region(&arguments)?);
        Ok(())
    }

    /// `(%name = %initial) : types cond {...} do {...}`.
    fn while_loop(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        let names = self.list(b"()", |parser| {
            let name = parser.value_name()?;
            parser.scanner.expect(b'=')?;
            operation.operands.push(parser.operand()?);
            Ok(name)
        })?;
        if !names.is_empty() {
            self.signature(operation)?;
        }
        self.keyword_attributes(operation)?;
        let state = Vec::from_iter(names.into_iter().zip(&operation.result_types).map(
            |(name, value_type)| Declared {
                name,
                value_type: value_type.clone(),
                attributes: Attribute::Other,
                location: None,
            },
        ));
        for keyword in ["cond", "do"] {
            self.scanner.expect_str(keyword)?;
            operation.regions.push(self.region(&state)?);
        }
        Ok(())
    }

    /// `(%inputs) inits (%carries) dimension=0 [attributes {...}] {...} : types`.
    fn scan(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        operation.operands.extend(self.list(b"()", Self::operand)?);
        self.scanner.expect_str("inits")?;
        operation.operands.extend(self.list(b"()", Self::operand)?);
        self.scanner.expect_str("dimension")?;
        self.scanner.expect(b'=')?;
        operation.attributes.0.push(("dimension", self.attribute_in(false)?));
        self.keyword_attributes(operation)?;
        operation.regions.push(self.region(&[])?);
        self.signature(operation)
    }

    /// `(%x init: %i), ... [applies op] across dimensions = [...] : types [reducer(...) {...}]`.
    fn reduce(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        let mut initial = Vec::new();
        while self.scanner.eat(b'(') {
            operation.operands.push(self.operand()?);
            self.scanner.expect_str("init:")?;
            initial.push(self.operand()?);
            self.scanner.expect(b')')?;
            self.scanner.eat(b',');
        }
        operation.operands.extend(initial);
        let applied = self.scanner.eat_keyword("applies", &WORD).then(|| self.scanner.word(&WORD));
        ["across", "dimensions", "="]
            .into_iter()
            .try_for_each(|token| self.scanner.expect_str(token))?;
        operation.attributes.0.push(("dimensions", self.attribute()?));
        self.optional_attributes(operation)?;
        self.signature(operation)?;
        if let Some(name) = applied {
            let region = self.applying(name.trim_start_matches("stablehlo."), operation);
            operation.regions.push(region);
            return Ok(());
        }
        // Each pair is an accumulator and an element.
        self.scanner.expect_str("reducer")?;
        let (mut accumulators, mut elements) = (Vec::new(), Vec::new());
        while self.scanner.peek() == b'(' {
            let mut pair = self.list(b"()", Self::argument)?;
            elements.extend(pair.pop());
            accumulators.extend(pair);
        }
        accumulators.extend(elements);
        operation.regions.push(self.region(&accumulators)?);
        Ok(())
    }

    /// The region that `applies` stands for.
    fn applying(&mut self, name: &'a str, reduce: &Operation<'a>) -> Region<'a> {
        let element_type = reduce.result_type(0).and_then(Type::element_type);
        let scalar = element_type.map_or(Type::Other, |ty| Type::Known(Shape::scalar(ty)));
        let (first, offset) = (self.next_value, reduce.offset);
        self.next_value += 3;
        let argument = |id| Argument { id, value_type: scalar.clone(), location: None };
        let combine = Operation {
            name,
            operands: [first, first + 1].into(),
            first_result: first + 2,
            result_types: [scalar.clone()].into(),
            offset,
            ..Operation::default()
        };
        let operands = [first + 2].into_iter().collect();
        let finish = Operation { name: "return", operands, offset, ..Operation::default() };
        Region {
            arguments: vec![argument(first), argument(first + 1)],
            operations: vec![combine, finish],
            ..Region::default()
        }
    }
}
