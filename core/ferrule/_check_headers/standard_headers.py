"""The headers of the C23 and C++23 standard libraries, and those that were removed before."""

_C_WITH_CXX_TWIN = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdbool stddef stdint stdio stdlib string tgmath time uchar wchar wctype
"""
_C_ONLY = "stdatomic stdbit stdckdint stdnoreturn threads"
_CXX = """
    algorithm any array atomic barrier bit bitset charconv chrono codecvt compare complex concepts
    condition_variable coroutine deque exception execution expected filesystem flat_map flat_set
    format forward_list fstream functional future generator initializer_list iomanip ios iosfwd
    iostream istream iterator latch limits list locale map mdspan memory memory_resource mutex new
    numbers numeric optional ostream print queue random ranges ratio regex scoped_allocator
    semaphore set shared_mutex source_location span spanstream sstream stack stacktrace stdexcept
    stdfloat stop_token streambuf string string_view strstream syncstream system_error thread tuple
    type_traits typeindex typeinfo unordered_map unordered_set utility valarray variant vector
    version
"""

STANDARD_HEADERS = frozenset(
    [f"{name}.h" for name in (_C_WITH_CXX_TWIN + _C_ONLY).split()]
    + [f"c{name}" for name in _C_WITH_CXX_TWIN.split()]
    + _CXX.split()
)
