; Put $Folder on the PATH of this user or of all users, or take it off.
;
; A string of NSIS holds 1,023 characters, and ReadRegStr reads a longer PATH as empty, which is how
; installers have erased it. So PATH stays in a buffer here, and only Windows' functions touch it.
; If it cannot be read, nothing is written.

!define PATH_BYTES 0x20000
!define KEY_QUERY_AND_SET_VALUE 3
!define ERROR_FILE_NOT_FOUND 2
!define REG_SZ 1
!define REG_EXPAND_SZ 2
!define SEMICOLON 59

Var PathKey
Var PathType
; It holds PATH between two more semicolons, so that every entry lies between two.
Var PathBuffer
; The address of PATH's first character.
Var PathText
; The address of the semicolon before $Folder, or 0 if PATH does not have it.
Var PathMatch

; Set $PathBuffer to 0 if PATH cannot be read. Otherwise, call ClosePath afterwards.
Function ${UN}OpenPath
  StrCpy $PathBuffer 0
  ${If} $AllUsers = 1
    StrCpy $0 0x80000002 ; HKEY_LOCAL_MACHINE
    StrCpy $1 "SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
  ${Else}
    StrCpy $0 0x80000001 ; HKEY_CURRENT_USER
    StrCpy $1 "Environment"
  ${EndIf}
  ; If a virus scanner blocks the plug-in, the result stays as it was, and must not be 0 by chance.
  StrCpy $3 -1
  System::Call 'advapi32::RegOpenKeyExW(p r0, w r1, i 0, i ${KEY_QUERY_AND_SET_VALUE}, \
    *p .r2) i .r3'
  ${If} $3 != 0
    Return
  ${EndIf}
  StrCpy $PathKey $2

  ; The memory comes filled with zeros. Beyond PATH, it has room for a folder and the semicolons.
  IntOp $0 ${PATH_BYTES} + 4096
  System::Alloc $0
  Pop $PathBuffer
  IntOp $PathText $PathBuffer + 2
  StrCpy $3 -1
  ${If} $PathBuffer <> 0
    System::Call 'advapi32::RegQueryValueExW(p $PathKey, w "Path", p 0, *i .r2, p $PathText, \
      *i ${PATH_BYTES}) i .r3'
  ${EndIf}
  StrCpy $PathType 0
  ${If} $3 == 0
    StrCpy $PathType $2
  ${ElseIf} $3 == ${ERROR_FILE_NOT_FOUND}
    StrCpy $PathType ${REG_EXPAND_SZ}
  ${EndIf}
  ${If} $PathType <> ${REG_SZ}
  ${AndIf} $PathType <> ${REG_EXPAND_SZ}
    Call ${UN}ClosePath
    Return
  ${EndIf}

  System::Call '*$PathBuffer(&i2 ${SEMICOLON})'
  System::Call 'kernel32::lstrcatW(p $PathBuffer, w ";")'
  StrCpy $1 ";$Folder;"
  System::Call 'shlwapi::StrStrIW(p $PathBuffer, w r1) p .r0'
  StrCpy $PathMatch $0
FunctionEnd

Function ${UN}ClosePath
  System::Free $PathBuffer
  StrCpy $PathBuffer 0
  System::Call 'advapi32::RegCloseKey(p $PathKey)'
FunctionEnd

; Set $0 to the address of the buffer's last character.
!macro FindLastCharacter
  System::Call 'kernel32::lstrlenW(p $PathBuffer) i .r0'
  IntOp $0 $0 - 1
  IntOp $0 $0 * 2
  IntOp $0 $0 + $PathBuffer
!macroend

Function ${UN}WritePath
  System::Call 'kernel32::lstrlenW(p $PathText) i .r0'
  IntOp $0 $0 + 1
  IntOp $0 $0 * 2
  System::Call 'advapi32::RegSetValueExW(p $PathKey, w "Path", i 0, i $PathType, p $PathText, i r0)'
  ; Explorer then passes the new PATH to the programs that it starts.
  SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=1000
FunctionEnd

Function ${UN}RemoveFromPath
  Call ${UN}OpenPath
  ${If} $PathBuffer = 0
    Return
  ${EndIf}
  ${If} $PathMatch <> 0
    ; Move all that follows the entry, from its closing semicolon on, over its opening one.
    StrLen $1 ";$Folder"
    IntOp $1 $1 * 2
    IntOp $1 $1 + $PathMatch
    System::Call 'kernel32::lstrlenW(p r1) i .r2'
    IntOp $2 $2 + 1
    IntOp $2 $2 * 2
    System::Call 'kernel32::RtlMoveMemory(p $PathMatch, p r1, i r2)'
    !insertmacro FindLastCharacter
    System::Call '*$0(&i2 0)'
    Call ${UN}WritePath
  ${EndIf}
  Call ${UN}ClosePath
FunctionEnd

!if "${UN}" == ""
  Function AddToPath
    ; A semicolon would split the folder into two entries.
    StrCpy $1 $Folder
    System::Call 'shlwapi::StrStrIW(w r1, w ";") p .r0'
    ${If} $0 <> 0
      DetailPrint "A folder with a semicolon in its name cannot be on PATH."
      Return
    ${EndIf}
    Call OpenPath
    ${If} $PathBuffer = 0
      DetailPrint "PATH cannot be read, so it stays as it is."
      Return
    ${EndIf}
    ${If} $PathMatch = 0
      ; PATH keeps its ending, so that no entry is empty, and removing the folder restores it.
      !insertmacro FindLastCharacter
      IntOp $1 $0 - 2
      System::Call '*$1(&i2 .r2)'
      ${If} $2 = ${SEMICOLON}
        StrCpy $1 "$Folder;"
      ${Else}
        StrCpy $1 ";$Folder"
      ${EndIf}
      System::Call 'kernel32::lstrcpyW(p r0, w r1)'
      Call WritePath
    ${EndIf}
    Call ClosePath
  FunctionEnd
!endif
