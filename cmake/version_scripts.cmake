# Writes the linker's version scripts public.map and core.map to FOLDER, from the names in HEADERS.

# The mangled names that start with `name` in namespace kiln: functions, members, their static variables,
# and type information.
function(patterns_of name result)
  set(patterns "")
  foreach(kind N NK NO NR NK[OR] T[ISTV]N T[HW]N ZN ZNK GVN GVZN GVZNK)
    string(APPEND patterns " _Z${kind}4kiln${name}*;")
  endforeach()
  set(${result} "${patterns}\n" PARENT_SCOPE)
endfunction()

# In formatted code, only a declaration at namespace scope starts in the first column.
set(type "\n(class|struct) [A-Za-z0-9_]+( final)? [:{]")
set(function "\n[A-Za-z[][^(=\n;]*\\(")
set(names "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(REGEX MATCHALL "${type}|${function}" declarations "${text}")
  list(TRANSFORM declarations REPLACE "(( final)? [:{]|\\()$" "")
  list(TRANSFORM declarations REPLACE ".*[^A-Za-z0-9_]" "")
  list(APPEND names ${declarations})
endforeach()
list(REMOVE_DUPLICATES names)
list(FILTER names EXCLUDE REGEX "^(kiln_|format_as$|$)")

set(public " kiln_*;\n")
foreach(name IN LISTS names)
  string(LENGTH ${name} length)
  patterns_of(${length}${name} patterns)
  # Inner types have operators and format_as too, so those count as public by their first parameter.
  string(APPEND public "${patterns} _ZN4kiln[a-z]?E*NS_${length}${name}E*; _ZN4kiln9format_as*NS_${length}${name}E*;\n")
endforeach()
patterns_of("" private)

# Of two patterns that match, the later wins. An unchanged file is left alone, so that nothing links again.
set(public "KILN { global:\n${public} local: *; };\n")
file(CONFIGURE OUTPUT ${FOLDER}/public.map CONTENT "${public}")
file(CONFIGURE OUTPUT ${FOLDER}/core.map CONTENT "KILN_PRIVATE { global:\n${private}};\n${public}")
