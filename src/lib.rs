//! A CPU back end for HLO.
