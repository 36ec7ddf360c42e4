"""Decision trees and sums of trees, as regressions on the indicators of boxes."""
