//! The operations that act on each element alone.

/// Declares an enum together with its spellings in HLO text.
macro_rules! spelled {
    ($(#[$doc:meta])* $vis:vis enum $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        $vis enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)+
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            pub(crate) fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|candidate| candidate.name() == name)
            }
        }
    };
}

pub(super) use spelled;

spelled! {
    /// An elementwise operation with one operand.
    pub enum UnaryOp {
        Abs = "abs",
        Acos = "acos",
        Acosh = "acosh",
        Asin = "asin",
        Asinh = "asinh",
        Atanh = "atanh",
        Cbrt = "cbrt",
        Ceil = "ceil",
        CountLeadingZeros = "count-leading-zeros",
        Cos = "cosine",
        Cosh = "cosh",
        Erf = "erf",
        Exp = "exponential",
        Expm1 = "exponential-minus-one",
        Floor = "floor",
        Imag = "imag",
        IsFinite = "is-finite",
        Log = "log",
        Log1p = "log-plus-one",
        Logistic = "logistic",
        Negate = "negate",
        Not = "not",
        PopulationCount = "popcnt",
        Real = "real",
        RoundNearestAfz = "round-nearest-afz",
        RoundNearestEven = "round-nearest-even",
        Rsqrt = "rsqrt",
        Sign = "sign",
        Sin = "sine",
        Sinh = "sinh",
        Sqrt = "sqrt",
        Tan = "tan",
        Tanh = "tanh",
        Exp2 = "exp2",
        Log2 = "log2",
    }
}

spelled! {
    /// An elementwise operation with two operands.
    pub enum BinaryOp {
        Add = "add",
        And = "and",
        Atan2 = "atan2",
        Complex = "complex",
        Divide = "divide",
        Maximum = "maximum",
        Minimum = "minimum",
        Multiply = "multiply",
        MultiplyHigh = "mulhi",
        Or = "or",
        Power = "power",
        Remainder = "remainder",
        ShiftLeft = "shift-left",
        ShiftRightArithmetic = "shift-right-arithmetic",
        ShiftRightLogical = "shift-right-logical",
        Subtract = "subtract",
        Xor = "xor",
    }
}

spelled! {
    /// The relation that a `compare` tests.
    pub enum Direction {
        Eq = "EQ",
        Ne = "NE",
        Lt = "LT",
        Le = "LE",
        Gt = "GT",
        Ge = "GE",
    }
}
