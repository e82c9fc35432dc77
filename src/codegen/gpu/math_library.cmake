# Writes ${output}: the functions of kMathFunctions that take more than an instruction, from libclc's bitcode ${libclc}.
set(names "acos|acosh|asin|asinh|atan|atanh|cos|cosh|erf|exp|expm1|fmod|log|log1p|pow|sin|sinh|tan|tanh")
execute_process(COMMAND ${tools}/llvm-extract -S --recursive "--rfunc=^_Z[0-9](${names})(f|ff|d|dd)$" --rglob=. ${libclc}
                        -o - OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
if(text MATCHES "\ndeclare [^\n]*@(_[A-Za-z0-9_]+)")
  message(FATAL_ERROR "${libclc} calls ${CMAKE_MATCH_1}, and does not define it")
endif()
# Each thread reads its own element of a table. Constant memory would serve those one at a time.
string(REPLACE "addrspace(4)" "addrspace(1)" text "${text}")
file(WRITE ${output}.ll "${text}")
execute_process(COMMAND ${tools}/llvm-as ${output}.ll -o ${output} COMMAND_ERROR_IS_FATAL ANY)
